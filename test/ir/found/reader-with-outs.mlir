// RUN: halocline run %s --check --target cpu --pass-pipeline stencil-plan-fusion,stencil-fusion

// The planner overlooked a reader in the `outs` form, and a merged kernel overran its input's halo.
!f0 = !stencil.field<[0,1]x[0,2]x[-2,4]xf64>
!t1 = !stencil.temp<?x?x?xf64>
func.func @fuzz(%f1: !f0 {stencil.name = "f1"}, %f13: !f0 {stencil.name = "f13"}) {
  %t2 = stencil.load %f1 : !f0 -> !t1
  %t3 = stencil.apply(%in0 = %t2 : !t1) -> (!t1) {
    %1 = arith.constant 5 : index
    %2 = stencil.dyn_access %in0[%1, %1, %1] in <[0, 0, -2]> : <[0, 1, 1]> absolute [1] : !t1
    stencil.return %2 : f64
  }
  stencil.apply(%in0 = %t3 : !t1) outs (%f1 : !f0) {
    %3 = stencil.access %in0[0, 0, 2] : !t1
    stencil.return %3 : f64
  } to <[0, 0, 0], [1, 1, 1]>
  stencil.store %t3 to %f1(<[0, 0, 0], [1, 1, 1]>) : !t1 to !f0
  %t26 = stencil.apply(%in0 = %t3 : !t1) -> (!t1) {
    %4 = stencil.access %in0[0, 0, 1] : !t1
    stencil.return %4 : f64
  }
  stencil.store %t26 to %f13(<[0, 0, 0], [1, 1, 1]>) : !t1 to !f0
  return
}
