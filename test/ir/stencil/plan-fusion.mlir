// RUN: halocline opt %s --split-input-file --stencil-plan-fusion | FileCheck %s
// RUN: halocline opt %s --split-input-file --stencil-plan-fusion=budget=4 | FileCheck %s --check-prefix=TIGHT

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// Each apply costs 4. The second would be computed twice, and the first three times.
// CHECK-LABEL: @three_deep
// CHECK-NOT: stencil.buffer
// TIGHT: %[[FIRST:.*]] = stencil.apply
// TIGHT: stencil.buffer %[[FIRST]]
// TIGHT-NOT: stencil.buffer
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
