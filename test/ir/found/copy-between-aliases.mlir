// RUN: halocline run %s --target cpu --check

// The source of the copy is its destination in every other step, which is no race.
!f = !stencil.field<[0,8]xf64>
!t = !stencil.temp<?xf64>
func.func @gather(%a: !f, %b: !f) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %three = arith.constant 3 : index
  %end:2 = scf.for %step = %zero to %three step %one iter_args(%p = %a, %q = %b) -> (!f, !f) {
    %t = stencil.load %p : !f -> !t
    stencil.store %t to %a(<[1], [7]>) : !t to !f
    scf.yield %q, %p : !f, !f
  }
  return
}
