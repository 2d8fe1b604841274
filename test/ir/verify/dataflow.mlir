// RUN: not halocline opt %s --split-input-file 2>&1 | FileCheck %s

// The operations between stages.

// CHECK: error: `stencil.alloc` needs the bounds of its field
func.func @refused() {
  %f = stencil.alloc : !stencil.field<?xf64>
  return
}

// -----

// CHECK: error: `stencil.alloc` may not stand inside an apply or a sweep
func.func @refused() {
  %r = stencil.apply() -> (!stencil.temp<?xf64>) {
    %f = stencil.alloc : !stencil.field<[0,8]xf64>
    %x = arith.constant 1.0 : f64
    stencil.return %x : f64
  }
  return
}

// -----

// CHECK: error: `stencil.cast` may not change bounds that are already known
func.func @refused(%f: !stencil.field<[0,8]xf64>) {
  %g = stencil.cast %f : !stencil.field<[0,8]xf64> -> !stencil.field<[1,9]xf64>
  return
}

// -----

// CHECK: error: `stencil.cast` needs its input and output to have the same rank, but got 2 and 1
func.func @refused(%f: !stencil.field<?x?xf64>) {
  %g = stencil.cast %f : !stencil.field<?x?xf64> -> !stencil.field<[0,8]xf64>
  return
}

// -----

// CHECK: error: `stencil.load` needs its input and output to have the same axes, but got [i] and [k]
func.func @refused(%f: !stencil.field<[0,8]xf64>) {
  %t = stencil.load %f : !stencil.field<[0,8]xf64> -> !stencil.temp<?xf64, axes = k>
  return
}

// -----

// CHECK: error: `stencil.load` needs its input and output to have the same element type, but got f64 and f32
func.func @refused(%f: !stencil.field<[0,8]xf64>) {
  %t = stencil.load %f : !stencil.field<[0,8]xf64> -> !stencil.temp<?xf32>
  return
}

// -----

// CHECK: error: `stencil.load` needs its input and output to have the same data dimensions, but got [] and [2]
func.func @refused(%f: !stencil.field<[0,8]xf64>) {
  %t = stencil.load %f : !stencil.field<[0,8]xf64> -> !stencil.temp<?xf64, data = [2]>
  return
}

// -----

// CHECK: error: `stencil.load` needs a field of known bounds; state them with `stencil.cast`
func.func @refused(%f: !stencil.field<?xf64>) {
  %t = stencil.load %f : !stencil.field<?xf64> -> !stencil.temp<?xf64>
  return
}

// -----

// CHECK: error: `stencil.load` is too big for its field: it reads i in -1..8, but the field holds i in 0..8
func.func @refused(%f: !stencil.field<[0,8]xf64>) {
  %t = stencil.load %f : !stencil.field<[0,8]xf64> -> !stencil.temp<[-1,8]xf64>
  return
}

// -----

// CHECK: error: `stencil.component` has the indices [2], but the field's data dimensions are [2]
func.func @refused(%f: !stencil.field<[0,8]xf64, data = [2]>) {
  %g = stencil.component %f[2] : !stencil.field<[0,8]xf64, data = [2]> -> !stencil.field<[0,8]xf64>
  return
}

// -----

// CHECK: error: `stencil.component` needs a result of type !stencil.field<[0,8]xf64>
func.func @refused(%f: !stencil.field<[0,8]xf64, data = [2]>) {
  %g = stencil.component %f[1] : !stencil.field<[0,8]xf64, data = [2]> -> !stencil.field<[0,7]xf64>
  return
}

// -----

// CHECK: error: `stencil.external_load` gives a field or a memref, not f64
func.func @refused(%m: memref<8xf64>) {
  %f = stencil.external_load %m : memref<8xf64> -> f64
  return
}

// -----

// CHECK: error: `stencil.store` needs bounds of rank 1, but got [0, 0] to [8, 8]
func.func @refused(%t: !stencil.temp<?xf64>, %f: !stencil.field<[0,8]xf64>) {
  stencil.store %t to %f(<[0, 0], [8, 8]>) : !stencil.temp<?xf64> to !stencil.field<[0,8]xf64>
  return
}

// -----

// CHECK: error: `stencil.store` needs each upper bound to be greater than its lower bound
func.func @refused(%t: !stencil.temp<?xf64>, %f: !stencil.field<[0,8]xf64>) {
  stencil.store %t to %f(<[5], [5]>) : !stencil.temp<?xf64> to !stencil.field<[0,8]xf64>
  return
}

// -----

// CHECK: error: `stencil.store` is too big for its field: it writes i in 0..9
func.func @refused(%t: !stencil.temp<?xf64>, %f: !stencil.field<[0,8]xf64>) {
  stencil.store %t to %f(<[0], [9]>) : !stencil.temp<?xf64> to !stencil.field<[0,8]xf64>
  return
}

// -----

// CHECK: error: `stencil.buffer` needs its input and output to have the same bounds
func.func @refused(%t: !stencil.temp<?xf64>) {
  %b = stencil.buffer %t : !stencil.temp<?xf64> -> !stencil.temp<[0,8]xf64>
  return
}

// -----

// CHECK: error: `stencil.buffer` needs its operand to be a result of {{.*}} but got stencil.load
func.func @refused(%f: !stencil.field<[0,8]xf64>) {
  %t = stencil.load %f : !stencil.field<[0,8]xf64> -> !stencil.temp<?xf64>
  %b = stencil.buffer %t : !stencil.temp<?xf64> -> !stencil.temp<?xf64>
  return
}

// -----

// CHECK: error: `stencil.buffer` needs its operand to be only buffered, but `stencil.store` uses it too
func.func @refused(%f: !stencil.field<[0,8]xf64>) {
  %r = stencil.apply() -> (!stencil.temp<?xf64>) {
    %x = arith.constant 1.0 : f64
    stencil.return %x : f64
  }
  %b = stencil.buffer %r : !stencil.temp<?xf64> -> !stencil.temp<?xf64>
  stencil.store %r to %f(<[0], [8]>) : !stencil.temp<?xf64> to !stencil.field<[0,8]xf64>
  return
}

// -----

// CHECK: error: `stencil.combine` needs as many `lower` as `upper` temps, but got 1 and 0
func.func @refused(%t: !stencil.temp<?xf64>) {
  %c = stencil.combine 0 at 4 lower = (%t : !stencil.temp<?xf64>) upper = () : !stencil.temp<?xf64>
  return
}

// -----

// CHECK: error: `stencil.combine` needs at least 1 result
func.func @refused() {
  "stencil.combine"() <{dim = 0 : index, index = 4 : index, operandSegmentSizes = array<i32: 0, 0, 0, 0>}> : () -> ()
  return
}

// -----

// CHECK: error: `stencil.combine` has temps for 1 results, but 2 result types
func.func @refused(%t: !stencil.temp<?xf64>) {
  %c:2 = stencil.combine 0 at 4 lower = (%t : !stencil.temp<?xf64>) upper = (%t : !stencil.temp<?xf64>) : !stencil.temp<?xf64>, !stencil.temp<?xf64>
  return
}

// -----

// CHECK: error: `stencil.combine` names dimension 1, which is none of [i]
func.func @refused(%t: !stencil.temp<?xf64>) {
  %c = stencil.combine 1 at 4 lower = (%t : !stencil.temp<?xf64>) upper = (%t : !stencil.temp<?xf64>) : !stencil.temp<?xf64>
  return
}

// -----

// CHECK: error: `stencil.combine` needs `index` to fit in 32 bits
func.func @refused(%t: !stencil.temp<?xf64>) {
  %c = stencil.combine 0 at 4000000000 lower = (%t : !stencil.temp<?xf64>) upper = (%t : !stencil.temp<?xf64>) : !stencil.temp<?xf64>
  return
}
