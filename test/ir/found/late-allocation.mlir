// RUN: halocline run %s --target cpu --check --pass-pipeline stencil-raise,stencil-shape-inference,convert-stencil-to-std,lower-affine,convert-scf-to-cf

// The second allocation came after the loop that clears the first, and so after a branch.
!f0 = !stencil.field<[0,1]x[0,1]x[0,1]xf32>
!t1 = !stencil.temp<?x?x?xf32>
func.func @carried(%f23: !f0 {stencil.name = "f23"}) {
  %f27 = stencil.alloc : !f0
  %f29 = stencil.alloc : !f0
  %t24 = stencil.load %f23 : !f0 -> !t1
  %1 = arith.constant 0 : index
  %2 = arith.constant 1 : index
  %3 = arith.constant 1 : index
  %5 = scf.for %4 = %1 to %2 step %3 iter_args(%6 = %f29) -> (!f0) {
    stencil.store %t24 to %f27(<[0, 0, 0], [1, 1, 1]>) : !t1 to !f0
    scf.yield %6 : !f0
  }
  return
}
