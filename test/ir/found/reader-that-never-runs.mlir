// RUN: halocline run %s --check --target cpu

// An apply that changes nothing still has a reader, in a branch that is never taken.
!f0 = !stencil.field<[0,1]x[0,1]x[0,1]xindex>
!t1 = !stencil.temp<?x?x?xindex>
!f2 = !stencil.field<?x?x?xindex>
func.func @fuzz(%f2: !f0 {stencil.name = "f2"}, %f3: !f0 {stencil.name = "f3"}) {
  %t4 = stencil.load %f3 : !f0 -> !t1
  %t5, %t6 = stencil.apply(%in0 = %t4 : !t1) -> (!t1, !t1) {
    %1 = stencil.access %in0[0, 0, 0] : !t1
    %2 = stencil.store_result : !stencil.result<index>
    stencil.return %1, %2 : index, !stencil.result<index>
  }
  stencil.store %t6 to %f2(<[0, 0, 0], [1, 1, 1]>) : !t1 to !f0
  %t12, %t16 = stencil.sweep(%in0 = %t5 : !t1) state(%state11, %state15) -> (!t1, !t1) {
    stencil.levels forward 0 to 1 {
      %3 = stencil.access %state15[0, 0, 0] : !f2
      stencil.write %3 to %state15[0, 0, 0] : !f2
      %4 = stencil.index 2 <[0, 0, 0]>
      %5 = arith.index_cast %4 : index to i64
      %6 = arith.constant 5 : i64
      %7 = arith.cmpi sgt, %5, %6 : i64
      %8 = scf.if %7 -> (index) {
        %9 = stencil.access %in0[0, 0, 0] : !t1
        scf.yield %9 : index
      } else {
        %10 = arith.constant 5 : index
        scf.yield %10 : index
      }
      stencil.write %8 to %state15[0, 0, 0] : !f2
    }
  }
  stencil.store %t12 to %f3(<[0, 0, 0], [1, 1, 1]>) : !t1 to !f0
  return
}
