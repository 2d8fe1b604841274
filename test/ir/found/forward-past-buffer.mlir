// RUN: halocline run %s --target cpu --check --steps 3 --temporal-blocking 2

// A load was forwarded to the operand of a buffer, which only that buffer may use.
!f0 = !stencil.field<[0,1]x[0,1]x[0,1]xi1>
!t1 = !stencil.temp<?x?x?xi1>
func.func @fuzz(%f11: !f0 {stencil.name = "f11"}, %f12: !f0 {stencil.name = "f12"}) {
  %1 = arith.constant 0 : index
  %2 = arith.constant 1 : index
  %3 = arith.constant 1 : index
  %5, %6 = scf.for %4 = %1 to %2 step %3 iter_args(%7 = %f11, %8 = %f12) -> (!f0, !f0) {
    %t14 = stencil.load %f12 : !f0 -> !t1
    %t17 = stencil.apply(%in0 = %t14 : !t1) -> (!t1) {
      %9 = stencil.access %in0[0, 0, 0] : !t1
      stencil.return %9 : i1
    }
    %10 = stencil.buffer %t17 : !t1 -> !t1
    stencil.store %10 to %7(<[0, 0, 0], [1, 1, 1]>) : !t1 to !f0
    scf.yield %8, %7 : !f0, !f0
  }
  return
}
