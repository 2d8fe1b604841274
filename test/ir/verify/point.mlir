// RUN: not halocline opt %s --split-input-file 2>&1 | FileCheck %s

// The operations at one point.

// CHECK: error: `stencil.index` needs an ancestor `stencil.apply` or `stencil.sweep`
func.func @refused() {
  %i = stencil.index 0 <[0]>
  return
}

// -----

// CHECK: error: `stencil.index` must stand inside `stencil.levels`
func.func @refused() {
  %r = stencil.sweep() state(%s) -> (!stencil.temp<?x?x?xf64>) {
    %k = stencil.index 2 <[0, 0, 0]>
  }
  return
}

// -----

// CHECK: error: `stencil.index` needs an offset of its apply's rank, 1, but got 2
func.func @refused() {
  %r = stencil.apply() -> (!stencil.temp<?xf64>) {
    %i = stencil.index 0 <[0, 0]>
    %x = arith.constant 1.0 : f64
    stencil.return %x : f64
  }
  return
}

// -----

// CHECK: error: `stencil.access` needs its operand to be of rank 1 at most, as its parent apply is, but got 3
func.func @refused(%t: !stencil.temp<?x?x?xf64>) {
  %r = stencil.apply(%a = %t : !stencil.temp<?x?x?xf64>) -> (!stencil.temp<?xf64>) {
    %x = stencil.access %a[0, 0, 0] : !stencil.temp<?x?x?xf64>
    stencil.return %x : f64
  }
  return
}

// -----

// CHECK: error: `stencil.access` runs along [j], but its apply has only [i]
func.func @refused(%t: !stencil.temp<?xf64>) {
  %r = stencil.apply(%a = %t : !stencil.temp<?xf64>) -> (!stencil.temp<?xf64>) {
    %x = stencil.access %a[_, 0] : !stencil.temp<?xf64>
    stencil.return %x : f64
  }
  return
}

// -----

// CHECK: error: `stencil.access` needs its field or temp to be an argument of the apply or sweep
func.func @refused() {
  %r = stencil.apply() -> (!stencil.temp<?xf64>) {
    %a = "other.op"() : () -> !stencil.temp<?xf64>
    %x = stencil.access %a[0] : !stencil.temp<?xf64>
    stencil.return %x : f64
  }
  return
}

// -----

// CHECK: error: `stencil.access` needs its offset's rank to match its operand's, 1, but got 2
func.func @refused(%t: !stencil.temp<?xf64>) {
  %r = stencil.apply(%a = %t : !stencil.temp<?xf64>) -> (!stencil.temp<?xf64>) {
    %x = stencil.access %a[0, 0] : !stencil.temp<?xf64>
    stencil.return %x : f64
  }
  return
}

// -----

// CHECK: error: `stencil.access` needs its offsets to map to 1 rising dimensions below 3, but got [5]
func.func @refused(%t: !stencil.temp<?xf64>) {
  %r = stencil.apply(%a = %t : !stencil.temp<?xf64>) -> (!stencil.temp<?xf64>) {
    %x = "stencil.access"(%a) <{offset = #stencil.index<[0]>, offset_mapping = #stencil.index<[5]>}> : (!stencil.temp<?xf64>) -> f64
    stencil.return %x : f64
  }
  return
}

// -----

// CHECK: error: `stencil.access` needs 0 data indices, but got 1
func.func @refused(%t: !stencil.temp<?xf64>) {
  %r = stencil.apply(%a = %t : !stencil.temp<?xf64>) -> (!stencil.temp<?xf64>) {
    %i = stencil.index 0 <[0]>
    %x = stencil.access %a[0] data[%i] : !stencil.temp<?xf64>
    stencil.return %x : f64
  }
  return
}

// -----

// CHECK: error: `stencil.dyn_access` needs a range of rank 1, but got [0, 0] to [1, 1]
func.func @refused(%t: !stencil.temp<?xf64>) {
  %r = stencil.apply(%a = %t : !stencil.temp<?xf64>) -> (!stencil.temp<?xf64>) {
    %i = stencil.index 0 <[0]>
    %x = stencil.dyn_access %a[%i] in <[0, 0]> : <[1, 1]> : !stencil.temp<?xf64>
    stencil.return %x : f64
  }
  return
}

// -----

// CHECK: error: `stencil.dyn_access` has an empty range, from [1] to [0]
func.func @refused(%t: !stencil.temp<?xf64>) {
  %r = stencil.apply(%a = %t : !stencil.temp<?xf64>) -> (!stencil.temp<?xf64>) {
    %i = stencil.index 0 <[0]>
    %x = stencil.dyn_access %a[%i] in <[1]> : <[0]> : !stencil.temp<?xf64>
    stencil.return %x : f64
  }
  return
}

// -----

// CHECK: error: `stencil.dyn_access` needs 1 indices, but got 0
func.func @refused(%t: !stencil.temp<?xf64>) {
  %r = stencil.apply(%a = %t : !stencil.temp<?xf64>) -> (!stencil.temp<?xf64>) {
    %x = stencil.dyn_access %a[] in <[0]> : <[1]> : !stencil.temp<?xf64>
    stencil.return %x : f64
  }
  return
}

// -----

// CHECK: error: `stencil.dyn_access` needs `absolute` to list only dimensions of its operand, [i]
func.func @refused(%t: !stencil.temp<?xf64>) {
  %r = stencil.apply(%a = %t : !stencil.temp<?xf64>) -> (!stencil.temp<?xf64>) {
    %i = stencil.index 0 <[0]>
    %x = stencil.dyn_access %a[%i] in <[0]> : <[1]> absolute [2] : !stencil.temp<?xf64>
    stencil.return %x : f64
  }
  return
}

// -----

// CHECK: error: `stencil.write` may write only the state of a sweep
func.func @refused(%f: !stencil.field<[0,8]x[0,8]x[0,8]xf64>) {
  %r = stencil.sweep(%a = %f : !stencil.field<[0,8]x[0,8]x[0,8]xf64>) state(%s) -> (!stencil.temp<?x?x?xf64>) {
    stencil.levels forward 0 to 8 {
      %x = arith.constant 1.0 : f64
      stencil.write %x to %a[0, 0, 0] : !stencil.field<[0,8]x[0,8]x[0,8]xf64>
    }
  }
  return
}

// -----

// CHECK: error: `stencil.write` may write only in its own column
func.func @refused() {
  %r = stencil.sweep() state(%s) -> (!stencil.temp<?x?x?xf64>) {
    stencil.levels forward 0 to 8 {
      %x = arith.constant 1.0 : f64
      stencil.write %x to %s[1, 0, 0] : !stencil.field<?x?x?xf64>
    }
  }
  return
}

// -----

// CHECK: error: `stencil.access` runs along [i, k], but the state lies along [i, j]
func.func @refused() {
  %r = stencil.sweep() state(%s) -> (!stencil.temp<?x?xf64>) {
    stencil.levels forward 0 to 8 {
      %x = stencil.access %s[0, _, 0] : !stencil.field<?x?xf64>
    }
  }
  return
}

// -----

// CHECK: error: `stencil.access` reads another column at a level that this phase writes
func.func @refused() {
  %r = stencil.sweep() state(%s) -> (!stencil.temp<?x?x?xf64>) {
    stencil.levels forward 0 to 8 {
      %x = stencil.access %s[1, 0, 0] : !stencil.field<?x?x?xf64>
      stencil.write %x to %s[0, 0, 0] : !stencil.field<?x?x?xf64>
    }
  }
  return
}

// -----

// CHECK: error: `stencil.math` has no function "sinc", only pow, exp
func.func @refused(%x: f64) {
  %y = stencil.math "sinc"(%x) : f64
  return
}

// -----

// CHECK: error: `stencil.math` needs 2 operands for pow, but got 1
func.func @refused(%x: f64) {
  %y = stencil.math "pow"(%x) : f64
  return
}

// -----

// CHECK: error: `stencil.store_result` needs an ancestor `stencil.apply`
func.func @refused() {
  %r = stencil.store_result : !stencil.result<f64>
  return
}
