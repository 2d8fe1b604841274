// RUN: halocline opt %s --stencil-shape-inference -cse --stencil-shape-inference | FileCheck %s
// RUN: halocline run %s --check

!f = !stencil.field<[0,5]xf64>
!t = !stencil.temp<?xf64>

// Lane 1's read stands outside lane 0's guard, as `cse` may leave it. In the last tile, which has
// only lane 0, it would leave the field.
// CHECK: stencil.load {{.*}} -> !stencil.temp<[1,4]xf64>
func.func @shared_read(%a: !f, %b: !f) {
  %t = stencil.load %a : !f -> !t
  %u = stencil.apply(%x = %t : !t) -> (!t) {
    %next = stencil.access %x[1] : !t
    %i = stencil.index 0 <[0]>
    %last = arith.constant 4 : index
    %inside = arith.cmpi slt, %i, %last : index
    %guarded = scf.if %inside -> (f64) {
      scf.yield %next : f64
    } else {
      %zero = arith.constant 0.0 : f64
      scf.yield %zero : f64
    }
    stencil.return %guarded, %next unroll <[2]> : f64, f64
  }
  stencil.store %u to %b(<[0], [5]>) : !t to !f
  return
}
