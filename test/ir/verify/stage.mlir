// RUN: not halocline opt %s --split-input-file 2>&1 | FileCheck %s

// Applies, sweeps and reductions.

// CHECK: error: `stencil.apply` may not stand inside an apply or a sweep
func.func @refused() {
  %r = stencil.apply() -> (!stencil.temp<?xf64>) {
    %inner = stencil.apply() -> (!stencil.temp<?xf64>) {
      %y = arith.constant 1.0 : f64
      stencil.return %y : f64
    }
    %x = arith.constant 1.0 : f64
    stencil.return %x : f64
  }
  return
}

// -----

// CHECK: error: `stencil.apply` needs at least 1 result or `outs` field, but got 0
func.func @refused() {
  "stencil.apply"() <{operandSegmentSizes = array<i32: 0, 0>}> ({
    %x = arith.constant 1.0 : f64
    stencil.return %x : f64
  }) : () -> ()
  return
}

// -----

// CHECK: error: `stencil.apply` has either results or `outs` fields, not both
func.func @refused(%f: !stencil.field<[0,8]xf64>) {
  %r = "stencil.apply"(%f) <{operandSegmentSizes = array<i32: 0, 1>}> ({
    %x = arith.constant 1.0 : f64
    stencil.return %x : f64
  }) : (!stencil.field<[0,8]xf64>) -> !stencil.temp<?xf64>
  return
}

// -----

// CHECK: error: `stencil.apply` needs a body with 1 arguments, but got 0
func.func @refused(%t: !stencil.temp<?xf64>) {
  %r = "stencil.apply"(%t) <{operandSegmentSizes = array<i32: 1, 0>}> ({
    %x = arith.constant 1.0 : f64
    stencil.return %x : f64
  }) : (!stencil.temp<?xf64>) -> !stencil.temp<?xf64>
  return
}

// -----

// CHECK: error: `stencil.apply` needs argument 0 to have its operand's type !stencil.temp<?xf64>, but got f64
func.func @refused(%t: !stencil.temp<?xf64>) {
  %r = "stencil.apply"(%t) <{operandSegmentSizes = array<i32: 1, 0>}> ({
  ^body(%a: f64):
    %x = arith.constant 1.0 : f64
    stencil.return %x : f64
  }) : (!stencil.temp<?xf64>) -> !stencil.temp<?xf64>
  return
}

// -----

// CHECK: error: `stencil.apply` with `outs` needs bounds
func.func @refused(%f: !stencil.field<[0,8]xf64>) {
  stencil.apply() outs (%f : !stencil.field<[0,8]xf64>) {
    %x = arith.constant 1.0 : f64
    stencil.return %x : f64
  }
  return
}

// -----

// CHECK: error: `stencil.apply` is too big for its field: it writes i in 0..9
func.func @refused(%f: !stencil.field<[0,8]xf64>) {
  stencil.apply() outs (%f : !stencil.field<[0,8]xf64>) {
    %x = arith.constant 1.0 : f64
    stencil.return %x : f64
  } to <[0], [9]>
  return
}

// -----

// CHECK: error: `stencil.apply` needs all its outputs to have the same axes
func.func @refused() {
  %r:2 = stencil.apply() -> (!stencil.temp<?xf64>, !stencil.temp<?x?x?xf64>) {
    %x = arith.constant 1.0 : f64
    stencil.return %x, %x : f64, f64
  }
  return
}

// -----

// CHECK: error: `stencil.apply` gives one number at a point
func.func @refused() {
  %r = stencil.apply() -> (!stencil.temp<?xf64, data = [2]>) {
    %x = arith.constant 1.0 : f64
    stencil.return %x : f64
  }
  return
}

// -----

// CHECK: error: `stencil.apply` needs the bounds of all its output types to be equal
func.func @refused() {
  %r:2 = stencil.apply() -> (!stencil.temp<[0,4]xf64>, !stencil.temp<[0,5]xf64>) {
    %x = arith.constant 1.0 : f64
    stencil.return %x, %x : f64, f64
  }
  return
}

// -----

// CHECK: error: `stencil.apply` needs its body to end in `stencil.return`
func.func @refused() {
  %r = stencil.apply() -> (!stencil.temp<?xf64>) {
    %x = arith.constant 1.0 : f64
  }
  return
}

// -----

// CHECK: error: `stencil.return` needs 1 positive unroll factors, but got [0]
func.func @refused() {
  %r = stencil.apply() -> (!stencil.temp<?xf64>) {
    %x = arith.constant 1.0 : f64
    stencil.return %x unroll <[0]> : f64
  }
  return
}

// -----

// CHECK: error: `stencil.return` needs 2 operands to match the results of its apply, but got 1
func.func @refused() {
  %r = stencil.apply() -> (!stencil.temp<?xf64>) {
    %x = arith.constant 1.0 : f64
    stencil.return %x unroll <[2]> : f64
  }
  return
}

// -----

// CHECK: error: `stencil.return` needs operand types to match {{.*}} but got f64 at index 0, not f32
func.func @refused() {
  %r = stencil.apply() -> (!stencil.temp<?xf32>) {
    %x = arith.constant 1.0 : f64
    stencil.return %x : f64
  }
  return
}

// -----

// CHECK: error: `stencil.sweep` names dimension 3
func.func @refused() {
  %r = stencil.sweep() along 3 state(%s) -> (!stencil.temp<?x?x?xf64>) {
  }
  return
}

// -----

// CHECK: error: `stencil.sweep` needs `seeded` to list, in order, the result that each init starts
func.func @refused() {
  %r = "stencil.sweep"() <{operandSegmentSizes = array<i32: 0, 0, 0>, seeded = array<i64: 0>}> ({
  ^body(%s: !stencil.field<?x?x?xf64>):
  }) : () -> !stencil.temp<?x?x?xf64>
  return
}

// -----

// CHECK: error: `stencil.sweep` needs state 0 to vary along [i, j], or else columns would share it
func.func @refused() {
  %r = stencil.sweep() state(%s) -> (!stencil.temp<?xf64>) {
  }
  return
}

// -----

// CHECK: error: `stencil.sweep` needs an init and its result to have the same rank
func.func @refused(%t: !stencil.temp<?xf64>) {
  %r = stencil.sweep() state(%s = %t : !stencil.temp<?xf64>) -> (!stencil.temp<?x?x?xf64>) {
  }
  return
}

// -----

// CHECK: error: `stencil.sweep` needs state 0 to have the type !stencil.field<?x?x?xf64>
func.func @refused() {
  %r = "stencil.sweep"() <{operandSegmentSizes = array<i32: 0, 0, 0>, seeded = array<i64>}> ({
  ^body(%s: !stencil.temp<?x?x?xf64>):
  }) : () -> !stencil.temp<?x?x?xf64>
  return
}

// -----

// CHECK: error: `stencil.sweep` needs `stencil.access` to stand inside `stencil.levels`
func.func @refused() {
  %r = stencil.sweep() state(%s) -> (!stencil.temp<?x?x?xf64>) {
    %x = stencil.access %s[0, 0, 0] : !stencil.field<?x?x?xf64>
  }
  return
}

// -----

// CHECK: error: `stencil.levels` needs at least one phase
func.func @refused() {
  %r = stencil.sweep() state(%s) -> (!stencil.temp<?x?x?xf64>) {
    "stencil.levels"() <{lower = 0, upper = 8}> : () -> ()
  }
  return
}

// -----

// CHECK: error: `stencil.levels` needs `upper` to fit in 32 bits
func.func @refused() {
  %r = stencil.sweep() state(%s) -> (!stencil.temp<?x?x?xf64>) {
    stencil.levels forward 0 to 4000000000 {
      %x = arith.constant 1.0 : f64
    }
  }
  return
}

// -----

// CHECK: error: `stencil.reduce` needs a body with 2 entry arguments, but got 0
func.func @refused(%x: f64) {
  stencil.reduce %x init %x {
    stencil.yield %x : f64
  } : f64
  return
}

// -----

// CHECK: error: `stencil.reduce` needs its body's entry arguments to have the operand type f64, but got f32
func.func @refused(%x: f64) {
  stencil.reduce %x init %x {
  ^body(%a: f32, %b: f64):
    stencil.yield %b : f64
  } : f64
  return
}

// -----

// CHECK: error: `stencil.yield` needs the yield type to match the reduce's operand type, but got i8 and f64
func.func @refused(%x: f64, %n: i8) {
  stencil.reduce %x init %x {
  ^body(%a: f64, %b: f64):
    stencil.yield %n : i8
  } : f64
  return
}
