// RUN: not halocline opt %s --split-input-file 2>&1 | FileCheck %s

// CHECK: error: `stencil.keep` needs one of recompute, chip, memory, not "cache"
func.func @f(%x: f64) {
  %t = stencil.apply(%y = %x : f64) -> (!stencil.temp<?xf64>) attributes {stencil.keep = "cache"} {
    stencil.return %y : f64
  }
  return
}

// -----

// CHECK: error: `stencil.tile` needs an array<i64> of 3 whole numbers from 1 to 1024
func.func @f(%x: f64) {
  %t = stencil.apply(%y = %x : f64) -> (!stencil.temp<?xf64>) attributes {stencil.tile = array<i64: 2, 2>} {
    stencil.return %y : f64
  }
  return
}

// -----

// CHECK: error: `stencil.prefetch` needs a whole number from 0 to 16, not 17
func.func @f(%x: f64) {
  %t = stencil.apply(%y = %x : f64) -> (!stencil.temp<?xf64>) attributes {stencil.prefetch = 17} {
    stencil.return %y : f64
  }
  return
}

// -----

// CHECK: error: `stencil.vector` needs a power of two from 1 to 64, not 6
func.func @f(%x: f64) {
  %t = stencil.apply(%y = %x : f64) -> (!stencil.temp<?xf64>) attributes {stencil.vector = 6} {
    stencil.return %y : f64
  }
  return
}

// -----

// CHECK: error: `stencil.kernel` needs a string, not 1
func.func @f(%x: f64) {
  %t = stencil.apply(%y = %x : f64) -> (!stencil.temp<?xf64>) attributes {stencil.kernel = 1} {
    stencil.return %y : f64
  }
  return
}

// -----

// CHECK: error: `stencil.share` needs one of thread, warp, not unit
func.func @f(%x: f64) {
  %t = stencil.apply(%y = %x : f64) -> (!stencil.temp<?xf64>) attributes {stencil.share} {
    stencil.return %y : f64
  }
  return
}
