// RUN: halocline run %s --target cpu --check

// A time loop may yield fields that have gone through several inner loops.
!f = !stencil.field<[0,8]xf64>
func.func @twice(%a: !f, %b: !f) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %three = arith.constant 3 : index
  %end:2 = scf.for %step = %zero to %three step %one iter_args(%p = %a, %q = %b) -> (!f, !f) {
    %first:2 = scf.for %n = %zero to %three step %one iter_args(%x = %p, %y = %q) -> (!f, !f) {
      scf.yield %y, %x : !f, !f
    }
    %second:2 = scf.for %n = %zero to %three step %one iter_args(%x = %first#0, %y = %first#1) -> (!f, !f) {
      stencil.apply(%in = %x : !f) outs (%y : !f) {
        %v = stencil.access %in[0] : !f
        %w = arith.addf %v, %v : f64
        stencil.return %w : f64
      } to <[0], [8]>
      scf.yield %y, %x : !f, !f
    }
    scf.yield %second#1, %second#0 : !f, !f
  }
  return
}
