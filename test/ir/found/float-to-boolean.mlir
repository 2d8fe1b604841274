// RUN: halocline run %s --check
// RUN: halocline compile %s --emit loops | FileCheck %s

// LLVM's own conversion to i1 is wrong on the GPU, so none may reach it.
// CHECK-NOT: arith.fpto
// CHECK-COUNT-2: arith.cmpf oge
// CHECK-NOT: arith.fpto
!reals = !stencil.field<[0,64]xf64>
!flags = !stencil.field<[0,64]xi1>
func.func @flags(%x: !reals, %signed: !flags, %unsigned: !flags) {
  stencil.apply(%in = %x : !reals) outs (%signed : !flags, %unsigned : !flags) {
    %small = stencil.access %in[0] : !reals
    %twice = arith.addf %small, %small : f64
    %s = arith.fptosi %twice : f64 to i1
    %u = arith.fptoui %twice : f64 to i1
    stencil.return %s, %u : i1, i1
  } to <[0], [64]>
  return
}
