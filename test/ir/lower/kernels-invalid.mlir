// RUN: not halocline opt %s --split-input-file --convert-loops-to-gpu --gpu-kernel-outlining --convert-kernels-to-llvm 2>&1 | FileCheck %s

// CHECK: a block cannot have [64, 32, 1] threads
func.func @crowded(%out: memref<64x64xf64>, %value: f64) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  scf.parallel (%i, %j) = (%c0, %c0) to (%c64, %c64) step (%c1, %c1) {
    memref.store %value, %out[%j, %i] : memref<64x64xf64>
  } {stencil.block = array<i64: 64, 32, 1>}
  return
}

// -----

// CHECK: `stencil.order` needs an array<i64> of 0, 1 and 2 in any order
func.func @twice(%out: memref<64xf64>, %value: f64) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  scf.parallel (%i) = (%c0) to (%c64) step (%c1) {
    memref.store %value, %out[%i] : memref<64xf64>
  } {stencil.order = array<i64: 0, 0, 1>}
  return
}

// -----

// CHECK: an outermost parallel loop needs constant bounds
func.func @open(%out: memref<64xf64>, %value: f64, %end: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.parallel (%i) = (%c0) to (%end) step (%c1) {
    memref.store %value, %out[%i] : memref<64xf64>
  }
  return
}

// -----

// CHECK: a kernel cannot hold `math.exp`
func.func @inexact(%out: memref<1xf64>, %value: f64) {
  %c0 = arith.constant 0 : index
  %power = math.exp %value : f64
  memref.store %power, %out[%c0] : memref<1xf64>
  return
}
