// RUN: halocline opt %s --split-input-file --stencil-storage-materialization | FileCheck %s

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// CHECK: %[[U:.*]] = stencil.apply
// CHECK: %[[KEPT:.*]] = stencil.buffer %[[U]]
// CHECK: %[[V:.*]] = stencil.apply(%{{.*}} = %[[KEPT]]
// CHECK: stencil.buffer %[[V]]
// CHECK-NOT: stencil.buffer
func.func @three_deep(%a: !f, %b: !f) {
  %t = stencil.load %a : !f -> !t
  %u = stencil.apply(%x = %t : !t) -> (!t) {
    %l = stencil.access %x[-1] : !t
    %r = stencil.access %x[1] : !t
    %d = arith.subf %r, %l : f64
    stencil.return %d : f64
  }
  %v = stencil.apply(%x = %u : !t) -> (!t) {
    %l = stencil.access %x[-1] : !t
    %r = stencil.access %x[1] : !t
    %d = arith.subf %r, %l : f64
    stencil.return %d : f64
  }
  %w = stencil.apply(%x = %v : !t) -> (!t) {
    %l = stencil.access %x[-1] : !t
    %r = stencil.access %x[1] : !t
    %d = arith.subf %r, %l : f64
    stencil.return %d : f64
  }
  stencil.store %w to %b(<[0], [16]>) : !t to !f
  return
}
