// RUN: halocline opt %s --split-input-file --stencil-inlining | FileCheck %s

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// Four paths lead to three distinct points of the first producer, even without `cse`.
// CHECK-LABEL: @shares_values
// CHECK: stencil.apply
// CHECK: arith.mulf
// CHECK: arith.mulf
// CHECK: arith.mulf
// CHECK-NOT: {{arith.mulf|stencil.apply}}
// CHECK: stencil.store
func.func @shares_values(%a: !f, %b: !f) {
  %t = stencil.load %a : !f -> !t
  %u = stencil.apply(%x = %t : !t) -> (!t) {
    %l = stencil.access %x[0] : !t
    %r = stencil.access %x[0] : !t
    %d = arith.mulf %r, %l : f64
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

// -----

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// CHECK-LABEL: @two_consumers
// CHECK: %[[BOTH:.*]]:2 = stencil.apply
// CHECK-NOT: stencil.apply
// CHECK: stencil.store %[[BOTH]]#0
// CHECK: stencil.store %[[BOTH]]#1
func.func @two_consumers(%a: !f, %b: !f, %c: !f) {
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
  %w = stencil.apply(%x = %u : !t) -> (!t) {
    %l = stencil.access %x[0] : !t
    %r = stencil.access %x[1] : !t
    %d = arith.subf %r, %l : f64
    stencil.return %d : f64
  }
  stencil.store %v to %b(<[0], [16]>) : !t to !f
  stencil.store %w to %c(<[0], [16]>) : !t to !f
  return
}

// -----

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// CHECK-LABEL: @stays_guarded
// CHECK-NOT: stencil.access
// CHECK: scf.if
// CHECK-NEXT: stencil.access %{{.*}}[0]
// CHECK-NEXT: stencil.access %{{.*}}[1]
func.func @stays_guarded(%a: !f, %b: !f) {
  %in = stencil.load %a : !f -> !t
  %t = stencil.apply(%x = %in : !t) -> (!t) {
    %l = stencil.access %x[-1] : !t
    %r = stencil.access %x[0] : !t
    %d = arith.subf %r, %l : f64
    stencil.return %d : f64
  }
  %next = stencil.apply(%x = %t : !t) -> (!t) {
    %i = stencil.index 0 <[0]>
    %last = arith.constant 19 : index
    %inside = arith.cmpi slt, %i, %last : index
    %v = scf.if %inside -> (f64) {
      %r = stencil.access %x[1] : !t
      scf.yield %r : f64
    } else {
      %zero = arith.constant 0.0 : f64
      scf.yield %zero : f64
    }
    stencil.return %v : f64
  }
  stencil.store %next to %b(<[0], [20]>) : !t to !f
  return
}

// -----

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// CHECK-LABEL: @stops_at_buffers
// CHECK: stencil.apply
// CHECK: stencil.buffer
// CHECK: stencil.apply
func.func @stops_at_buffers(%a: !f, %b: !f) {
  %t = stencil.load %a : !f -> !t
  %u = stencil.apply(%x = %t : !t) -> (!t) {
    %l = stencil.access %x[-1] : !t
    %r = stencil.access %x[1] : !t
    %d = arith.subf %r, %l : f64
    stencil.return %d : f64
  }
  %kept = stencil.buffer %u : !t -> !t
  %v = stencil.apply(%x = %kept : !t) -> (!t) {
    %l = stencil.access %x[-1] : !t
    %r = stencil.access %x[1] : !t
    %d = arith.subf %r, %l : f64
    stencil.return %d : f64
  }
  stencil.store %v to %b(<[0], [16]>) : !t to !f
  return
}
