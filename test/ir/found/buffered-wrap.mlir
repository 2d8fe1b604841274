// RUN: halocline run %s --check --target cpu --steps 5 --temporal-blocking 2

// A wrap that is buffered cannot give way to its input.
!f0 = !stencil.field<[0,1]x[0,5]x[0,1]xf64>
!t1 = !stencil.temp<?x?x?xf64>
func.func @fuzz(%f1: !f0 {stencil.name = "f1"}, %f5: !f0 {stencil.name = "f5"}) {
  %t2 = stencil.load %f1 : !f0 -> !t1
  %t3 = stencil.apply(%in0 = %t2 : !t1) -> (!t1) {
    %1 = stencil.index 0 <[0, 0, 0]>
    %2 = stencil.index 1 <[0, 0, 0]>
    %3 = arith.constant 10737418240 : index
    %4 = arith.addi %2, %3 : index
    %5 = arith.constant 5 : index
    %6 = arith.remui %4, %5 : index
    %7 = stencil.index 2 <[0, 0, 0]>
    %8 = stencil.dyn_access %in0[%1, %6, %7] in <[0, 0, 0]> : <[0, 4, 0]> absolute [1] : !t1
    stencil.return %8 : f64
  }
  %9 = stencil.buffer %t3 : !t1 -> !t1
  stencil.store %9 to %f5(<[0, 0, 0], [1, 5, 1]>) : !t1 to !f0
  return
}
