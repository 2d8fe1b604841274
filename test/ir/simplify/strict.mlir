// RUN: halocline opt %s --stencil-simplify | FileCheck %s

!f = !stencil.field<[0,8]xf32>
!t = !stencil.temp<?xf32>

// CHECK-LABEL: @exact
// CHECK: %[[X:.*]] = stencil.access
// CHECK: %[[C:.*]] = arith.constant -2.500000e-01 : f32
// CHECK-NEXT: %[[R:.*]] = arith.mulf %[[X]], %[[C]] : f32
// CHECK-NEXT: stencil.return %[[R]]
func.func @exact(%a: !f, %b: !f) {
  %t = stencil.load %a : !f -> !t
  %u = stencil.apply(%p = %t : !t) -> (!t) {
    %x = stencil.access %p[0] : !t
    %four = arith.constant 4.0 : f32
    %q = arith.divf %x, %four : f32
    %n = arith.negf %q : f32
    stencil.return %n : f32
  }
  stencil.store %u to %b(<[0], [8]>) : !t to !f
  return
}

// Each of these would change a bit, or turn a NaN into a number.
// CHECK-LABEL: @inexact
// CHECK: arith.addf
// CHECK: arith.divf
// CHECK: arith.divf
// CHECK: arith.subf
// CHECK: arith.negf
func.func @inexact(%a: !f, %b: !f) {
  %t = stencil.load %a : !f -> !t
  %u = stencil.apply(%p = %t : !t) -> (!t) {
    %x = stencil.access %p[0] : !t
    %zero = arith.constant 0.0 : f32
    %three = arith.constant 3.0 : f32
    %least = arith.constant 0x00000001 : f32
    %s = arith.addf %x, %zero : f32
    %q = arith.divf %s, %three : f32
    %r = arith.divf %q, %least : f32
    %d = arith.subf %r, %r : f32
    %n = arith.negf %d : f32
    stencil.return %n : f32
  }
  stencil.store %u to %b(<[0], [8]>) : !t to !f
  return
}
