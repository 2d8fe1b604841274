// RUN: halocline opt %s --split-input-file --canonicalize | FileCheck %s

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// CHECK-LABEL: @spare_parts
// CHECK-NEXT: %[[T:.*]] = stencil.load %arg0
// CHECK-NEXT: %[[U:[0-9]+]] = stencil.apply(%{{[a-z0-9]+}} = %[[T]] : !stencil.temp<?xf64>) -> (!stencil.temp<?xf64>)
// CHECK-NOT: stencil.combine
// CHECK: stencil.store %[[U]]
func.func @spare_parts(%a: !f, %b: !f) {
  %t = stencil.load %a : !f -> !t
  %again = stencil.load %a : !f -> !t
  %u, %unused = stencil.apply(%x = %t : !t, %y = %again : !t) -> (!t, !t) {
    %l = stencil.access %x[0] : !t
    %r = stencil.access %y[1] : !t
    %s = arith.addf %l, %r : f64
    stencil.return %s, %l : f64, f64
  }
  %c = stencil.combine 0 at 3 lower = (%u : !t) upper = (%u : !t) : !t
  stencil.store %c to %b(<[0], [16]>) : !t to !f
  return
}

// -----

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// A load neither passes a store to its field nor merges with a load beyond it.
// CHECK-LABEL: @store_between
// CHECK-NEXT: stencil.load %arg0
// CHECK: stencil.store {{.*}} to %arg0
// CHECK-NEXT: stencil.load %arg0
// CHECK-NEXT: stencil.store {{.*}} to %arg1
func.func @store_between(%a: !f, %b: !f) {
  %t = stencil.load %a : !f -> !t
  %u = stencil.apply(%x = %t : !t) -> (!t) {
    %l = stencil.access %x[-1] : !t
    %r = stencil.access %x[1] : !t
    %d = arith.subf %r, %l : f64
    stencil.return %d : f64
  }
  stencil.store %u to %a(<[0], [16]>) : !t to !f
  %new = stencil.load %a : !f -> !t
  stencil.store %new to %b(<[0], [16]>) : !t to !f
  return
}
