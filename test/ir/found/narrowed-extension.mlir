// RUN: halocline run %s --target cpu --check --pass-pipeline 'stencil-unrolling{unroll-factor=4,1,1}'

// LLVM's SLP vectoriser extended these to 32 bits only, and a negative one became 2^32, not 2^64.
!bytes = !stencil.field<[0,4]x[0,1]x[0,1]xi8>
!floats = !stencil.field<[0,4]x[0,1]x[0,1]xf32>
!in = !stencil.temp<?x?x?xi8>
!out = !stencil.temp<?x?x?xf32>
func.func @unsigned(%a: !bytes, %b: !floats) {
  %t = stencil.load %a : !bytes -> !in
  %u = stencil.apply(%x = %t : !in) -> (!out) {
    %byte = stencil.access %x[0, 0, 0] : !in
    %sign = arith.constant -128 : i8
    %negative = arith.xori %byte, %sign : i8
    %wide = arith.index_cast %negative : i8 to index
    %bits = arith.index_castui %wide : index to i64
    %float = arith.uitofp %bits : i64 to f32
    stencil.return %float : f32
  }
  stencil.store %u to %b(<[0, 0, 0], [4, 1, 1]>) : !out to !floats
  return
}
