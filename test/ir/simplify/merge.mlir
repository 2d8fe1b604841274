// RUN: halocline opt %s --stencil-simplify | FileCheck %s

!f = !stencil.field<[-1,9]xf32>
!t = !stencil.temp<?xf32>

// Both sides of a select are one quotient, of the argument that differs.
// CHECK-LABEL: @select
// CHECK: %[[X:.*]] = arith.select
// CHECK-NEXT: %[[S:.*]] = math.sqrt %[[X]]
// CHECK-NEXT: %[[R:.*]] = arith.divf %[[S]], %[[X]]
// CHECK-NEXT: stencil.return %[[R]]
func.func @select(%a: !f, %b: !f) {
  %t = stencil.load %a : !f -> !t
  %u = stencil.apply(%p = %t : !t) -> (!t) {
    %x = stencil.access %p[-1] : !t
    %y = stencil.access %p[1] : !t
    %c = arith.cmpf olt, %x, %y : f32
    %sx = math.sqrt %x : f32
    %sy = math.sqrt %y : f32
    %qx = arith.divf %sx, %x : f32
    %qy = arith.divf %sy, %y : f32
    %r = arith.select %c, %qx, %qy : f32
    stencil.return %r : f32
  }
  stencil.store %u to %b(<[0], [8]>) : !t to !f
  return
}

// The root is common and moves below the branch. The costly argument of one side stays in it.
// CHECK-LABEL: @tail
// CHECK: %[[X:.*]] = scf.if
// CHECK-NEXT: stencil.math
// CHECK: else
// CHECK: math.sqrt %[[X]]
// CHECK-NEXT: stencil.return
func.func @tail(%a: !f, %b: !f) {
  %t = stencil.load %a : !f -> !t
  %u = stencil.apply(%p = %t : !t) -> (!t) {
    %x = stencil.access %p[-1] : !t
    %y = stencil.access %p[1] : !t
    %c = arith.cmpf olt, %x, %y : f32
    %r = scf.if %c -> (f32) {
      %e = stencil.math "exp"(%x) : f32
      %s = math.sqrt %e : f32
      scf.yield %s : f32
    } else {
      %s = math.sqrt %y : f32
      scf.yield %s : f32
    }
    stencil.return %r : f32
  }
  stencil.store %u to %b(<[0], [8]>) : !t to !f
  return
}

// Two selects for one addition would cost more than they save.
// CHECK-LABEL: @cheap
// CHECK: scf.if
// CHECK-NEXT: arith.addf
// CHECK: else
// CHECK-NEXT: arith.addf
func.func @cheap(%a: !f, %b: !f, %v: f32, %w: f32) {
  %t = stencil.load %a : !f -> !t
  %u = stencil.apply(%p = %t : !t, %m = %v : f32, %n = %w : f32) -> (!t) {
    %x = stencil.access %p[-1] : !t
    %y = stencil.access %p[1] : !t
    %c = arith.cmpf olt, %x, %y : f32
    %r = scf.if %c -> (f32) {
      %s = arith.addf %x, %m : f32
      scf.yield %s : f32
    } else {
      %s = arith.addf %y, %n : f32
      scf.yield %s : f32
    }
    stencil.return %r : f32
  }
  stencil.store %u to %b(<[0], [8]>) : !t to !f
  return
}
