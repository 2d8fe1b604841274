// RUN: halocline opt %s --split-input-file --stencil-simplify | FileCheck %s

!f = !stencil.field<[-2,10]xf64>
!t = !stencil.temp<?xf64>

// The new stage has bounds and a name, and none of the decisions about the old one.
// CHECK-LABEL: @named
// CHECK: %[[T:.*]] = stencil.apply({{.*}}) -> (!stencil.temp<[-1,9]xf64>)
// CHECK-SAME: {stencil.name = "r.shared"}
// CHECK: math.sqrt
// CHECK: stencil.apply(%[[S:.*]] = %[[T]] : !stencil.temp<[-1,9]xf64>)
// CHECK-SAME: stencil.keep = "memory"
// CHECK-NEXT: stencil.access %[[S]][-1]
// CHECK-NEXT: stencil.access %[[S]][1]
// CHECK-NEXT: stencil.access %[[S]][0]
// CHECK-NOT: math.sqrt
func.func @named(%a: !f, %b: !f) {
  %t = stencil.load %a : !f -> !t
  %u = stencil.apply(%x = %t : !t) -> (!stencil.temp<[0,8]xf64>) attributes {stencil.name = "r", stencil.keep = "memory"} {
    %l = stencil.access %x[-1] : !t
    %r = stencil.access %x[1] : !t
    %c = stencil.access %x[0] : !t
    %sl = math.sqrt %l : f64
    %sr = math.sqrt %r : f64
    %sc = math.sqrt %c : f64
    %d = arith.subf %sr, %sl : f64
    %e = arith.divf %d, %sc : f64
    stencil.return %e : f64
  }
  stencil.store %u to %b(<[0], [8]>) : !stencil.temp<[0,8]xf64> to !f
  return
}

// -----

!f = !stencil.field<[0,8]xf64>
!t = !stencil.temp<?xf64>

// A copy under a guard stays there.
// CHECK-LABEL: @guarded
// CHECK: stencil.apply
// CHECK-NOT: stencil.apply
// CHECK: scf.if
// CHECK-NEXT: stencil.access {{.*}}[1]
// CHECK-NEXT: math.sqrt
func.func @guarded(%a: !f, %b: !f) {
  %t = stencil.load %a : !f -> !t
  %u = stencil.apply(%x = %t : !t) -> (!t) {
    %i = stencil.index 0 <[0]>
    %last = arith.constant 7 : index
    %inside = arith.cmpi slt, %i, %last : index
    %c = stencil.access %x[0] : !t
    %sc = math.sqrt %c : f64
    %next = scf.if %inside -> f64 {
      %r = stencil.access %x[1] : !t
      %sr = math.sqrt %r : f64
      scf.yield %sr : f64
    } else {
      scf.yield %c : f64
    }
    %d = arith.subf %next, %sc : f64
    stencil.return %d : f64
  }
  stencil.store %u to %b(<[0], [8]>) : !t to !f
  return
}
