// RUN: not halocline opt %s --split-input-file --convert-loops-to-gpu --gpu-kernel-outlining --convert-kernels-to-spirv 2>&1 | FileCheck %s

// CHECK: this needs f64, but the device lacks `shaderFloat64`
module attributes {stencil.vulkan = {
  block = array<i64: 128, 128, 64>, block_size = 128, grid = array<i64: 2, 2, 2>,
  workgroup_bytes = 16384, subgroup = 32, push_bytes = 128, features = "I8"
}} {
  func.func @fill(%out: memref<64xf64>, %value: f64) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %end = arith.constant 64 : index
    scf.parallel (%i) = (%c0) to (%end) step (%c1) {
      memref.store %value, %out[%i] : memref<64xf64>
    }
    return
  }
}

// -----

// CHECK: this needs i8, but the device lacks `shaderInt8`
module attributes {stencil.vulkan = {
  block = array<i64: 128, 128, 64>, block_size = 128, grid = array<i64: 2, 2, 2>,
  workgroup_bytes = 16384, subgroup = 32, push_bytes = 128, features = "F64"
}} {
  func.func @fill(%out: memref<64xi8>, %value: i8) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %end = arith.constant 64 : index
    scf.parallel (%i) = (%c0) to (%end) step (%c1) {
      memref.store %value, %out[%i] : memref<64xi8>
    }
    return
  }
}

// -----

// CHECK: a block cannot have [256, 1, 1] threads
// CHECK: `maxComputeWorkGroupInvocations`
module attributes {stencil.vulkan = {
  block = array<i64: 128, 128, 64>, block_size = 128, grid = array<i64: 2, 2, 2>,
  workgroup_bytes = 16384, subgroup = 32, push_bytes = 128, features = "F64"
}} {
  func.func @fill(%out: memref<256xf32>, %value: f32) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %end = arith.constant 256 : index
    scf.parallel (%i) = (%c0) to (%end) step (%c1) {
      memref.store %value, %out[%i] : memref<256xf32>
    } {stencil.block = array<i64: 256, 1, 1>}
    return
  }
}

// -----

// CHECK: a grid cannot have [2, 2, 3] blocks
// CHECK: `maxComputeWorkGroupCount`
module attributes {stencil.vulkan = {
  block = array<i64: 128, 128, 64>, block_size = 128, grid = array<i64: 2, 2, 2>,
  workgroup_bytes = 16384, subgroup = 32, push_bytes = 128, features = "F64"
}} {
  func.func @fill(%out: memref<1025xf32>, %value: f32) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %end = arith.constant 1025 : index
    scf.parallel (%i) = (%c0) to (%end) step (%c1) {
      memref.store %value, %out[%i] : memref<1025xf32>
    }
    return
  }
}

// -----

// CHECK: a kernel cannot hold `math.exp`
module attributes {stencil.vulkan = {
  block = array<i64: 128, 128, 64>, block_size = 128, grid = array<i64: 2, 2, 2>,
  workgroup_bytes = 16384, subgroup = 32, push_bytes = 128, features = "F64"
}} {
  func.func @fill(%out: memref<64xf32>, %value: f32) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %end = arith.constant 64 : index
    scf.parallel (%i) = (%c0) to (%end) step (%c1) {
      %result = math.exp %value : f32
      memref.store %result, %out[%i] : memref<64xf32>
    }
    return
  }
}

// -----

// CHECK: `stencil.vulkan` does not describe a device
module attributes {stencil.vulkan = {
  block = array<i64: 128, 128, 64>, block_size = 128, grid = array<i64: 2, 2, 2>,
  workgroup_bytes = 16384, subgroup = 32, push_bytes = 128, features = "F128"
}} {
  func.func @fill(%out: memref<64xf32>, %value: f32) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %end = arith.constant 64 : index
    scf.parallel (%i) = (%c0) to (%end) step (%c1) {
      memref.store %value, %out[%i] : memref<64xf32>
    }
    return
  }
}
