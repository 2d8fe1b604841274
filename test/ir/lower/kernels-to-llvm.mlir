// RUN: halocline opt %s --convert-loops-to-gpu --gpu-kernel-outlining --convert-kernels-to-llvm | FileCheck %s --check-prefixes=CHECK,GPU
// RUN: halocline opt %s --convert-loops-to-cpu --convert-kernels-to-llvm | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: halocline opt %s --convert-loops-to-gpu --gpu-kernel-outlining --convert-kernels-to-llvm | mlir-opt
// RUN: halocline opt %s --convert-loops-to-cpu --convert-kernels-to-llvm | mlir-opt

// The host keeps its memrefs, kernels take pointers, and no library is called.
// CHECK-LABEL: func.func @exact(%arg0: memref<64xf64>, %arg1: memref<64xf64>)
// GPU:           gpu.launch_func
// CPU:           call @exact_kernel0
// GPU:         llvm.func @exact_kernel(%arg0: !llvm.ptr, %arg1: !llvm.ptr)
// GPU-SAME:      nvvm.maxntid = array<i32: 32, 1, 1>
// CPU:         llvm.func @exact_kernel0(%arg0: i64, %arg1: i64, %arg2: !llvm.ptr, %arg3: !llvm.ptr)
// CHECK:         llvm.load %{{.*}} {alignment = 16 : i64} : !llvm.ptr -> vector<2xf64>
// CHECK:         llvm.call_intrinsic "llvm.sqrt"
// GPU:           llvm.call_intrinsic "llvm.minimumnum"
// CPU:           llvm.fcmp "olt"
// CHECK:         llvm.store %{{.*}} {alignment = 16 : i64} : vector<2xf64>, !llvm.ptr
// CHECK-NOT:   __nv_
func.func @exact(%in: memref<64xf64>, %out: memref<64xf64>) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c64 = arith.constant 64 : index
  scf.parallel (%i) = (%c0) to (%c64) step (%c2) {
    %pair = vector.load %in[%i] {alignment = 16 : i64} : memref<64xf64>, vector<2xf64>
    %a = vector.extract %pair[0] : f64 from vector<2xf64>
    %b = vector.extract %pair[1] : f64 from vector<2xf64>
    %root = math.sqrt %a : f64
    %least = arith.minnumf %a, %b : f64
    %result = vector.from_elements %root, %least : vector<2xf64>
    vector.store %result, %out[%i] {alignment = 16 : i64} : memref<64xf64>, vector<2xf64>
  }
  return
}
