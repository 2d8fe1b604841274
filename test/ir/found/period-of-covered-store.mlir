// RUN: halocline run %s --check --target cpu --steps 2

// The first store sets the domain, so the wrap has another period than the halos.
!f0 = !stencil.field<[0,17]x[0,6]x[0,17]xf64>
!t1 = !stencil.temp<?x?x?xf64>
func.func @fuzz(%f1: !f0 {stencil.name = "f1"}) {
  %t2 = stencil.load %f1 : !f0 -> !t1
  %t3 = stencil.apply(%in0 = %t2 : !t1) -> (!t1) {
    %1 = stencil.index 0 <[0, 0, 0]>
    %2 = arith.constant 36507222016 : index
    %3 = arith.addi %1, %2 : index
    %4 = arith.constant 17 : index
    %5 = arith.remui %3, %4 : index
    %6 = stencil.index 1 <[0, 0, 0]>
    %7 = arith.constant 12884901888 : index
    %8 = arith.addi %6, %7 : index
    %9 = arith.constant 6 : index
    %10 = arith.remui %8, %9 : index
    %11 = stencil.index 2 <[0, 0, 0]>
    %12 = arith.addi %11, %2 : index
    %13 = arith.remui %12, %4 : index
    %14 = stencil.dyn_access %in0[%5, %10, %13] in <[0, 0, 0]> : <[16, 5, 16]> absolute [0, 1, 2] : !t1
    stencil.return %14 : f64
  }
  %t4 = stencil.apply(%in0 = %t3 : !t1) -> (!t1) {
    %15 = stencil.access %in0[1, 0, 0] : !t1
    stencil.return %15 : f64
  }
  stencil.store %t2 to %f1(<[2, 0, 0], [14, 6, 17]>) : !t1 to !f0
  stencil.store %t4 to %f1(<[0, 0, 0], [17, 6, 17]>) : !t1 to !f0
  return
}
