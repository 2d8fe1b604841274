// RUN: halocline opt %s --split-input-file --stencil-unrolling='unroll-index=0 unroll-factor=4' --stencil-shape-inference --stencil-peel-odd-iterations | FileCheck %s
// RUN: not halocline opt %s --stencil-peel-odd-iterations 2>&1 | FileCheck %s --check-prefix=EARLY

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// CHECK: %[[WHOLE:.*]] = stencil.apply{{.*}} -> (!stencil.temp<[0,8]xf64>)
// CHECK: %[[REST:.*]] = stencil.apply{{.*}} -> (!stencil.temp<[8,10]xf64>)
// CHECK-COUNT-2: stencil.store_result : !stencil.result<f64>
// CHECK: stencil.combine 0 at 8 lower = (%[[WHOLE]] : {{.*}}) upper = (%[[REST]] :
// EARLY: run `stencil-shape-inference` first
func.func @odd(%a: !f, %b: !f) {
  %t = stencil.load %a : !f -> !t
  %u = stencil.apply(%x = %t : !t) -> (!t) {
    %l = stencil.access %x[0] : !t
    %r = stencil.access %x[1] : !t
    %d = arith.subf %r, %l : f64
    stencil.return %d : f64
  }
  stencil.store %u to %b(<[0], [10]>) : !t to !f
  return
}
