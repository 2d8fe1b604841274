// RUN: halocline opt %s --stencil-shape-inference --stencil-schedule='target=cuda tile=2,1,1' --stencil-bufferize --convert-stencil-to-loops=sectors -cse | FileCheck %s

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// The first and the last tile ask for elements 0 and 9, if the row's edge there lies within a sector.
// CHECK: %[[FIRST:.*]] = arith.cmpi eq, %[[I:.*]], %c0
// CHECK: %[[LAST:.*]] = arith.cmpi eq, %[[I]], %c8
// CHECK: %[[EITHER:.*]] = arith.ori %[[FIRST]], %[[LAST]]
// CHECK: scf.if %[[EITHER]]
// CHECK: %[[END:.*]] = arith.select %[[FIRST]], %c0, %c9
// CHECK: %[[ELEMENT:.*]] = arith.addi %[[END]], %c4
// CHECK: memref.extract_aligned_pointer_as_index %arg1
// CHECK: arith.select %[[FIRST]], %c0, %c8
// CHECK: arith.andi %{{.*}}, %c31
// CHECK: scf.if
// CHECK-NEXT: memref.prefetch %arg1[%[[ELEMENT]]], write
// CHECK: memref.load %arg0
func.func @ends(%a: !f, %b: !f) {
  %t = stencil.load %a : !f -> !t
  %u = stencil.apply(%x = %t : !t) -> (!t) {
    %v = stencil.access %x[1] : !t
    stencil.return %v : f64
  }
  stencil.store %u to %b(<[0], [10]>) : !t to !f
  return
}
