// The lowest bit of a difference of booleans, in a kernel that converts floats to `i64` and back.
!f0 = !stencil.field<[0,1]x[0,1]x[0,2]xi1>
!f1 = !stencil.field<[0,1]x[0,1]x[0,2]xf32>
!t2 = !stencil.temp<?x?x?xf32>
!t3 = !stencil.temp<?x?x?xi1>
func.func @fuzz(%f40: !f0 {stencil.name = "f40"}, %f43: !f1 {stencil.name = "f43"}, %s28: i1 {stencil.name = "s28"}) {
  %t3 = stencil.load %f43 : !f1 -> !t2
  %t26, %t27 = stencil.apply(%in0 = %t3 : !t2, %in1 = %s28 : i1) -> (!t2, !t3) {
    %1 = stencil.access %in0[0, 0, 0] : !t2
    %2 = arith.fptosi %1 : f32 to i64
    %3 = arith.index_cast %2 : i64 to index
    %4 = arith.index_cast %3 : index to i64
    %5 = arith.sitofp %4 : i64 to f32
    %6 = arith.constant 1.25 : f32
    %7 = arith.fptosi %6 : f32 to i1
    %minuend = arith.extui %in1 : i1 to i32
    %subtrahend = arith.extui %7 : i1 to i32
    %difference = arith.subi %minuend, %subtrahend : i32
    %8 = arith.trunci %difference : i32 to i1
    stencil.return %5, %8 : f32, i1
  }
  %t31 = stencil.apply(%in0 = %t26 : !t2, %in1 = %t27 : !t3) -> (!t3) {
    %9 = stencil.access %in0[0, 0, 0] : !t2
    %10 = arith.fptosi %9 : f32 to i1
    %11 = stencil.access %in1[0, 0, 0] : !t3
    %12 = arith.addi %10, %11 : i1
    stencil.return %12 : i1
  }
  stencil.store %t31 to %f40(<[0, 0, 0], [1, 1, 2]>) : !t3 to !f0
  return
}
