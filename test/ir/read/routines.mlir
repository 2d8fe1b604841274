// RUN: halocline opt %s | FileCheck %s
// RUN: halocline compile %s --target interp --emit stencil | FileCheck %s --check-prefix=COMPILED

// CHECK: stencil.math "exp"
// CHECK: stencil.math "pow"
// CHECK: stencil.math "fmod"
// CHECK: %[[ROOT:.*]] = math.sqrt
// CHECK-NEXT: arith.divf %{{.*}}, %[[ROOT]]
// CHECK: %[[POWER:.*]] = arith.sitofp
// CHECK-NEXT: stencil.math "pow"(%{{.*}}, %[[POWER]])
// CHECK: math.floor {{.*}} fastmath<fast>

// COMPILED: module attributes {stencil.format = 1 : i64}
// COMPILED-NOT: {{fastmath|overflow}}
func.func @inexact(%out: !stencil.field<[0,4]xf32>, %x: f32, %n: i32) {
  stencil.apply(%y = %x : f32, %m = %n : i32) outs (%out : !stencil.field<[0,4]xf32>) {
    %0 = math.exp %y : f32
    %1 = math.powf %0, %y : f32
    %2 = arith.remf %1, %y : f32
    %3 = math.rsqrt %2 : f32
    %twice = arith.addi %m, %m overflow<nsw> : i32
    %4 = math.fpowi %3, %twice : f32, i32
    %5 = math.floor %4 fastmath<fast> : f32
    stencil.return %5 : f32
  } to <[0], [4]>
  return
}
