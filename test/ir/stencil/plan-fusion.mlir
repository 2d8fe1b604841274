// RUN: halocline opt %s --stencil-plan-fusion | FileCheck %s
// RUN: halocline opt %s --stencil-plan-fusion --stencil-fusion | FileCheck %s --check-prefix=FUSED
// RUN: halocline opt %s --stencil-plan-fusion=budget=2 --stencil-fusion | FileCheck %s --check-prefix=TIGHT
// RUN: halocline opt %s --stencil-plan-fusion=budget=2 --stencil-inlining | FileCheck %s --check-prefix=TIGHT

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// CHECK-COUNT-2: stencil.keep = "recompute"}
// CHECK: stencil.keep = "memory", stencil.kernel = "arg1"
// FUSED: stencil.apply
// FUSED-COUNT-6: arith.subf
// FUSED-NOT: stencil.apply

// A second copy of one apply, a subtraction and its return, is all that this budget allows.
// TIGHT-COUNT-2: stencil.apply
// TIGHT-NOT: stencil.apply
func.func @three_deep(%a: !f, %b: !f) {
  %t = stencil.load %a : !f -> !t
  %u = stencil.apply(%x = %t : !t) -> (!t) {
    %l = stencil.access %x[-1] : !t
    %r = stencil.access %x[1] : !t
    %d = arith.subf %r, %l : f64
    stencil.return %d : f64
  }
  %v = stencil.apply(%x = %u : !t) -> (!t) {
    %l = stencil.access %x[-1] : !t
    %r = stencil.access %x[1] : !t
    %d = arith.subf %r, %l : f64
    stencil.return %d : f64
  }
  %w = stencil.apply(%x = %v : !t) -> (!t) {
    %l = stencil.access %x[-1] : !t
    %r = stencil.access %x[1] : !t
    %d = arith.subf %r, %l : f64
    stencil.return %d : f64
  }
  stencil.store %w to %b(<[0], [16]>) : !t to !f
  return
}
