// RUN: not halocline opt %s --stencil-optimize 2>&1 | FileCheck %s

// A copy of this body named the temp outside it, and later passes panicked.
// CHECK: error: `other.read` takes a field or a temp, so it cannot be moved
!f = !stencil.field<[0,8]xf64>
!t = !stencil.temp<?xf64>
func.func @foreign(%a: !f, %b: !f) {
  %t = stencil.load %a : !f -> !t
  %u = stencil.apply(%x = %t : !t) -> (!t) {
    %v = "other.read"(%x) : (!t) -> f64
    stencil.return %v : f64
  }
  stencil.store %u to %b(<[0], [8]>) : !t to !f
  return
}
