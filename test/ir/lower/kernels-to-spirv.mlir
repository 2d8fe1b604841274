// RUN: halocline opt %s --convert-loops-to-gpu --gpu-kernel-outlining --flatten-kernel-accesses --convert-kernels-to-spirv -o %t
// RUN: FileCheck %s < %t
// RUN: halocline opt %t --convert-kernels-to-spirv | FileCheck %s

// A device that rounds a square root correctly, but not a quotient, and can keep subnormal f64.
module attributes {stencil.vulkan = {
  block = array<i64: 128, 128, 64>, block_size = 128, grid = array<i64: 65535, 65535, 65535>,
  workgroup_bytes = 16384, subgroup = 64, push_bytes = 128,
  features = "F64 | SUBNORMALS_64 | SQRT_64"
}} {
  // CHECK: gpu.launch_func @pairs_kernel::@pairs_kernel
  // CHECK: func.func private @pairs_kernel({{.*}}gpu.kernel
  // CHECK: spirv.module {{.*}} PhysicalStorageBuffer64 GLSL450
  // CHECK-SAME: [Shader, Int64, PhysicalStorageBufferAddresses, Float64, DenormPreserve]
  // CHECK: spirv.func @arith_divf_f64
  // CHECK: spirv.GlobalVariable @arguments : !spirv.ptr<!spirv.struct<(i64 [0], i64 [8], i64 [16])>, PushConstant>
  // CHECK: spirv.func @main()
  // CHECK: spirv.ConvertUToPtr {{.*}}vector<2xf64> [0, NonWritable]
  // CHECK: spirv.Load "PhysicalStorageBuffer" {{.*}} ["Aligned", 16] : vector<2xf64>
  // CHECK: spirv.FMul {{.*}} {no_contraction} : f64
  // CHECK: spirv.FunctionCall @arith_divf_f64
  // CHECK: spirv.GL.Sqrt
  // CHECK: spirv.FAdd %{{[0-9]+}}, %{{[0-9]+}} : f64
  // CHECK: spirv.Store "PhysicalStorageBuffer" {{.*}} ["Aligned", 16] : vector<2xf64>
  // CHECK: spirv.ExecutionMode @main "LocalSize", 128, 1, 1
  // CHECK: spirv.ExecutionMode @main "DenormPreserve", 64
  func.func @pairs(%in: memref<1024xf64>, %out: memref<1024xf64>, %scale: f64) {
    %c0 = arith.constant 0 : index
    %c2 = arith.constant 2 : index
    %c1024 = arith.constant 1024 : index
    scf.parallel (%i) = (%c0) to (%c1024) step (%c2) {
      %pair = vector.load %in[%i] {alignment = 16} : memref<1024xf64>, vector<2xf64>
      %a = vector.extract %pair[0] : f64 from vector<2xf64>
      %b = vector.extract %pair[1] : f64 from vector<2xf64>
      %product = arith.mulf %a, %scale : f64
      %quotient = arith.divf %product, %b : f64
      %root = math.sqrt %b : f64
      %sum = arith.addf %root, %a fastmath<reassoc, nsz, arcp, contract> : f64
      %both = vector.from_elements %quotient, %sum : vector<2xf64>
      vector.store %both, %out[%i] {alignment = 16} : memref<1024xf64>, vector<2xf64>
    }
    return
  }
}
