// RUN: halocline run %s --check --steps 3 --temporal-blocking 3 --target cpu

// A write that no point reaches, to a state that merging replaces by its initial value.
!f0 = !stencil.field<[0,1]x[0,1]x[0,1]xi32, data = [1]>
!f1 = !stencil.field<[0,1]x[0,1]x[0,1]xi32>
!t2 = !stencil.temp<?x?x?xi32>
!f3 = !stencil.field<?x?x?xi32>
func.func @fuzz(%f6: !f0 {stencil.name = "f6"}) {
  %1 = stencil.component %f6[0] : !f0 -> !f1
  %t7 = stencil.load %1 : !f1 -> !t2
  %t3, %t4 = stencil.sweep() along 1 state(%state5 = %t7 : !t2, %state8) -> (!t2, !t2) {
    stencil.levels forward 0 to 1 {
      %2 = stencil.index 2 <[0, 0, 0]>
      %3 = arith.constant 5 : index
      %4 = arith.cmpi ne, %2, %3 : index
      scf.if %4 {
        %5 = stencil.access %state5[0, 0, 0] : !f3
        stencil.write %5 to %state8[0, 0, 0] : !f3
      } else {
        %6 = stencil.access %state8[0, 0, 0] : !f3
        stencil.write %6 to %state5[0, 0, 0] : !f3
      }
    }
  }
  %7 = stencil.component %f6[0] : !f0 -> !f1
  stencil.store %t3 to %7(<[0, 0, 0], [1, 1, 1]>) : !t2 to !f1
  return
}
