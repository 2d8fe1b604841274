// RUN: halocline run %s --check --target cpu --steps 5 --temporal-blocking 3

// The stage that merges the regions of a store read a buffered temp past its buffer.
!f0 = !stencil.field<[0,1]x[0,4]x[0,1]xi32>
!t1 = !stencil.temp<?x?x?xi32>
func.func @fuzz(%f2: !f0 {stencil.name = "f2"}, %f6: !f0 {stencil.name = "f6"}) {
  %t3 = stencil.apply(%in0 = %f2 : !f0) -> (!t1) {
    %1 = stencil.access %in0[0, 0, 0] : !f0
    stencil.return %1 : i32
  }
  %2 = stencil.buffer %t3 : !t1 -> !t1
  %t4 = stencil.apply(%in0 = %2 : !t1) -> (!t1) {
    %3 = stencil.access %in0[0, 0, 0] : !t1
    stencil.return %3 : i32
  }
  %t5 = stencil.combine 1 at 3 lower = (%2 : !t1) upper = (%t4 : !t1) : !t1
  stencil.store %t5 to %f6(<[0, 0, 0], [1, 4, 1]>) : !t1 to !f0
  return
}
