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

// -----

!f = !stencil.field<[0,4]x[0,4]x[0,4]xf64>
!s = !stencil.field<?x?x?xf64>
!t = !stencil.temp<?x?x?xf64>

// Of two unused states, only the one that is read at another level stays.
// CHECK-LABEL: @fleeting_state
// CHECK: :2 = stencil.sweep
// CHECK: %[[BELOW:.*]] = stencil.access %{{.*}}[0, 0, -1]
// CHECK-NEXT: %[[SUM:.*]] = arith.addf %[[BELOW]]
// CHECK-NEXT: stencil.write %[[SUM]]
// CHECK-NEXT: stencil.write %[[SUM]]
// CHECK-NEXT: }
func.func @fleeting_state(%a: !f, %step: f64) {
  %r:3 = stencil.sweep(%d = %step : f64) state(%now, %carried, %kept) -> (!t, !t, !t) {
    stencil.levels forward 0 to 4 {
      %below = stencil.access %carried[0, 0, -1] : !s
      %sum = arith.addf %below, %d : f64
      stencil.write %sum to %now[0, 0, 0] : !s
      %again = stencil.access %now[0, 0, 0] : !s
      stencil.write %again to %carried[0, 0, 0] : !s
      stencil.write %again to %kept[0, 0, 0] : !s
    }
  }
  stencil.store %r#2 to %a(<[0, 0, 0], [4, 4, 4]>) : !t to !f
  return
}
