// RUN: halocline compile %s --target cuda --emit ptx

// The size of a batch came from dividing by the operations of a level.
!f0 = !stencil.field<[0,1]x[0,1]x[0,2]xi64, data = [1]>
!t1 = !stencil.temp<?x?x?xi64, data = [1]>
func.func @idle(%f19: !f0 {stencil.name = "f19"}) {
  %t12 = stencil.sweep() state(%state13) -> (!t1) {
    stencil.levels forward 0 to 2 {
    }
  }
  stencil.store %t12 to %f19(<[0, 0, 0], [1, 1, 2]>) : !t1 to !f0
  return
}
