// RUN: halocline opt %s --split-input-file --stencil-unrolling='unroll-index=0 unroll-factor=4' -cse --stencil-shape-inference | FileCheck %s
// RUN: halocline opt %s --split-input-file --stencil-unrolling='unroll-index=0' --stencil-unrolling='unroll-index=0 unroll-factor=3' | FileCheck %s --check-prefix=TWICE
// RUN: not halocline opt %s --stencil-unrolling='unroll-factor=0' 2>&1 | FileCheck %s --check-prefix=ZERO

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// The last tile has two lanes, so the load ends at 11 and not at 13.
// CHECK: stencil.load {{.*}} -> !stencil.temp<[0,11]xf64>
// CHECK-COUNT-5: stencil.access
// CHECK-NOT: stencil.access
// CHECK: stencil.return {{.*}} unroll <[4]>
// TWICE: unroll <[6]>
// ZERO: `unroll-factor` of `stencil-unrolling` needs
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
