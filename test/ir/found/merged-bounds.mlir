// RUN: halocline run %s --target cpu --check --pass-pipeline 'stencil-plan-fusion{target=cuda},stencil-fusion,stencil-unrolling{unroll-factor=4 unroll-index=0}'

// The merged apply kept the bounds that only inlining had needed, and its tiles began there.
!f0 = !stencil.field<[-1,1]x[0,1]x[0,1]xf32>
!t1 = !stencil.temp<?x?x?xf32>
func.func @merged(%f1: !f0 {stencil.name = "f1"}, %f26: !f0 {stencil.name = "f26"}, %f38: !f0 {stencil.name = "f38"}) {
  %t2 = stencil.load %f1 : !f0 -> !t1
  %t23 = stencil.apply(%in0 = %t2 : !t1) -> (!t1) {
    %1 = stencil.access %in0[0, 0, 0] : !t1
    stencil.return %1 : f32
  }
  stencil.store %t23 to %f26(<[0, 0, 0], [1, 1, 1]>) : !t1 to !f0
  %t28 = stencil.apply(%in0 = %t23 : !t1) -> (!t1) {
    %2 = stencil.access %in0[-1, 0, 0] : !t1
    stencil.return %2 : f32
  }
  stencil.store %t28 to %f38(<[0, 0, 0], [1, 1, 1]>) : !t1 to !f0
  return
}
