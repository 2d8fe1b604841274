// RUN: halocline run %s --check --target cpu --pass-pipeline 'stencil-hoist-wraps{growth=1000}'

// A wrap that its pin has buffered cannot serve another reader.
!f0 = !stencil.field<[0,9]x[0,7]x[0,1]xf32>
!t1 = !stencil.temp<?x?x?xf32>
func.func @fuzz(%f1: !f0 {stencil.name = "f1"}, %f7: !f0 {stencil.name = "f7"}) {
  %t2 = stencil.load %f1 : !f0 -> !t1
  %t3 = stencil.apply(%in0 = %t2 : !t1) -> (!t1) attributes {stencil.tile = array<i64: 4, 1, 1>} {
    %1 = stencil.index 0 <[0, 0, 0]>
    %2 = arith.constant 19327352832 : index
    %3 = arith.addi %1, %2 : index
    %4 = arith.constant 9 : index
    %5 = arith.remui %3, %4 : index
    %6 = stencil.index 1 <[0, 0, 0]>
    %7 = arith.constant 15032385536 : index
    %8 = arith.addi %6, %7 : index
    %9 = arith.constant 7 : index
    %10 = arith.remui %8, %9 : index
    %11 = stencil.index 2 <[0, 0, 0]>
    %12 = stencil.dyn_access %in0[%5, %10, %11] in <[0, 0, 0]> : <[8, 6, 0]> absolute [0, 1] : !t1
    stencil.return %12 : f32
  }
  %t4 = stencil.apply(%in0 = %t2 : !t1) -> (!t1) {
    %13 = stencil.access %in0[0, 0, 0] : !t1
    stencil.return %13 : f32
  }
  %t5 = stencil.apply(%in0 = %t4 : !t1) -> (!t1) {
    %14 = stencil.index 0 <[0, 0, 0]>
    %15 = arith.constant 19327352832 : index
    %16 = arith.addi %14, %15 : index
    %17 = arith.constant 9 : index
    %18 = arith.remui %16, %17 : index
    %19 = stencil.index 1 <[0, 0, 0]>
    %20 = arith.constant 15032385536 : index
    %21 = arith.addi %19, %20 : index
    %22 = arith.constant 7 : index
    %23 = arith.remui %21, %22 : index
    %24 = stencil.index 2 <[0, 0, 0]>
    %25 = stencil.dyn_access %in0[%18, %23, %24] in <[0, 0, 0]> : <[8, 6, 0]> absolute [0, 1] : !t1
    stencil.return %25 : f32
  }
  %t6 = stencil.apply(%in0 = %t3 : !t1) -> (!t1) {
    %26 = stencil.access %in0[0, 0, 0] : !t1
    stencil.return %26 : f32
  }
  stencil.store %t5 to %f7(<[0, 0, 0], [9, 7, 1]>) : !t1 to !f0
  return
}
