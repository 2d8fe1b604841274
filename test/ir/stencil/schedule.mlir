// RUN: halocline opt %s --split-input-file --stencil-shape-inference --stencil-schedule=target=cuda | FileCheck %s
// RUN: halocline opt %s --split-input-file --stencil-schedule='block=64,2,1 order=0,2,1' | FileCheck %s --check-prefix=GIVEN

// CHECK: stencil.block = array<i64: 32, 4, 1>, stencil.tile = array<i64: 4, 1, 1>
// CHECK: stencil.tile = array<i64: 1, 1, 4>
// GIVEN: stencil.block = array<i64: 64, 2, 1>, stencil.order = array<i64: 0, 2, 1>
!g = !stencil.field<[-1,257]x[-1,65]x[0,8]xf32>
!u = !stencil.temp<?x?x?xf32>

func.func @rows(%a: !g, %b: !g) {
  %t = stencil.load %a : !g -> !u
  %next = stencil.apply(%x = %t : !u) -> (!u) {
    %v = stencil.access %x[0, 1, 0] : !u
    stencil.return %v : f32
  }
  %pinned = stencil.apply(%x = %next : !u) -> (!u) attributes {stencil.tile = array<i64: 1, 1, 4>} {
    %v = stencil.access %x[0, 0, 0] : !u
    stencil.return %v : f32
  }
  stencil.store %pinned to %b(<[0, 0, 0], [256, 64, 8]>) : !u to !g
  return
}
