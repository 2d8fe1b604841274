// RUN: halocline opt %s | halocline opt | FileCheck %s

// CHECK-LABEL: func.func @sum_from_the_top
// CHECK: stencil.sweep(%[[IN:.*]] = %{{.*}}) state(%[[SUM:.*]]) -> (!stencil.temp<?x?x?xf32>)
// CHECK-NEXT: stencil.levels backward 0 to 6
// CHECK-NEXT: %[[HERE:.*]] = stencil.access %[[IN]][0, 0, 0]
// CHECK-NEXT: %[[ABOVE:.*]] = stencil.access %[[SUM]][0, 0, 1]
// CHECK-NEXT: %[[NEW:.*]] = arith.addf %[[HERE]], %[[ABOVE]]
// CHECK-NEXT: stencil.write %[[NEW]] to %[[SUM]][0, 0, 0]
func @sum_from_the_top(%mass: !stencil.temp<?x?x?xf32>) -> !stencil.temp<?x?x?xf32> {
  %total = stencil.apply seq(dim = 2, range = 0 to 6, dir = -1) (%m = %mass : !stencil.temp<?x?x?xf32>) -> !stencil.temp<?x?x?xf32> {
    %here = stencil.access %m [0, 0, 0] : (!stencil.temp<?x?x?xf32>) -> f32
    %above = stencil.depend 0 [0, 0, 1] : f32
    %new = addf %here, %above : f32
    %kept = stencil.store_result %new : (f32) -> !stencil.result<f32>
    stencil.return %kept : !stencil.result<f32>
  }
  return %total : !stencil.temp<?x?x?xf32>
}
