// RUN: halocline opt %s --split-input-file --stencil-temporal-blocking=steps=2 | FileCheck %s

!f = !stencil.field<[-1,9]xf64>
!t = !stencil.temp<?xf64>

// Two turns of two steps, and one step more. Only the second step of a turn is stored.
// CHECK-LABEL: @in_place
// CHECK: scf.for
// CHECK: %[[OLD:.*]] = stencil.load
// CHECK: %[[FIRST:.*]] = stencil.apply(%{{.*}} = %[[OLD]]
// CHECK-NOT: stencil.store
// CHECK: %[[PATCHED:.*]] = stencil.apply(%{{.*}} = %[[FIRST]] {{.*}} = %[[OLD]]
// CHECK: scf.if
// CHECK: %[[SECOND:.*]] = stencil.apply(%{{.*}} = %[[PATCHED]]
// CHECK: stencil.store %[[SECOND]]
// CHECK: %[[REST:.*]] = arith.constant 4 : index
// CHECK: scf.for %{{.*}} = %[[REST]] to
func.func @in_place(%u: !f) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c5 = arith.constant 5 : index
  scf.for %step = %c0 to %c5 step %c1 {
    %old = stencil.load %u : !f -> !t
    %new = stencil.apply(%a = %old : !t) -> (!t) {
      %x = stencil.access %a[-1] : !t
      stencil.return %x : f64
    }
    stencil.store %new to %u(<[0], [8]>) : !t to !f
  }
  return
}

// -----

!f = !stencil.field<[0,8]xf64>
!t = !stencil.temp<?xf64>

// The old values show through the points that a store skips.
// CHECK-LABEL: @skipping
// CHECK: stencil.load
// CHECK: stencil.store %
// CHECK-NOT: stencil.load
// CHECK: %[[OLD:.*]] = stencil.access
// CHECK: arith.select %{{.*}}, %{{.*}}, %[[OLD]]
func.func @skipping(%u: !f, %v: !f, %wanted: i1) {
  %new = stencil.apply(%c = %wanted : i1) -> (!t) {
    %r = scf.if %c -> (!stencil.result<f64>) {
      %one = arith.constant 1.0 : f64
      %full = stencil.store_result %one : !stencil.result<f64>
      scf.yield %full : !stencil.result<f64>
    } else {
      %empty = stencil.store_result : !stencil.result<f64>
      scf.yield %empty : !stencil.result<f64>
    }
    stencil.return %r : !stencil.result<f64>
  }
  stencil.store %new to %u(<[0], [8]>) : !t to !f
  %again = stencil.load %u : !f -> !t
  stencil.store %again to %v(<[0], [8]>) : !t to !f
  return
}
