// RUN: halocline run %s --target cpu --check --steps 2

// It stores only to a halo, so its domain has no points for a rank to take.
!f0 = !stencil.field<[-1,0]x[0,1]x[0,1]xindex>
!t1 = !stencil.temp<?x?x?xindex>
func.func @fuzz(%f1: !f0 {stencil.name = "f1"}) {
  %t2 = stencil.load %f1 : !f0 -> !t1
  stencil.store %t2 to %f1(<[-1, 0, 0], [0, 1, 1]>) : !t1 to !f0
  return
}
