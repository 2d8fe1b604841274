// RUN: halocline opt %s --entry mixed --precision f32 | FileCheck %s --implicit-check-not=f64
// RUN: halocline opt %s --entry mixed --precision f64 | FileCheck %s --check-prefix=WIDE --implicit-check-not=f32
// RUN: not halocline opt %s --precision f32 2>&1 | FileCheck %s --check-prefix=BITS

// CHECK-LABEL: @mixed(%arg0: memref<4xf32>, %arg1: f32, %arg2: i64)
// CHECK: %[[TENTH:.*]] = arith.constant 1.000000e-01 : f32
// CHECK-NEXT: arith.mulf %{{.*}}, %[[TENTH]] : f32
// CHECK-NOT: @bits
// WIDE-LABEL: @mixed(%arg0: memref<4xf64>, %arg1: f64, %arg2: i64)
func.func @mixed(%array: memref<4xf64>, %x: f32, %n: i64) {
  %f = stencil.external_load %array : memref<4xf64> -> !stencil.field<[0,4]xf64>
  stencil.apply(%y = %x : f32) outs (%f : !stencil.field<[0,4]xf64>) {
    %tenth = arith.constant 0.1 : f64
    %wide = arith.extf %y : f32 to f64
    %product = arith.mulf %wide, %tenth : f64
    %result = stencil.store_result %product : !stencil.result<f64>
    stencil.return %result : !stencil.result<f64>
  } to <[0], [4]>
  return
}

func.func @bits(%x: f64) {
  // BITS: error: `--precision f32` cannot change a float whose bits the program uses
  %0 = arith.bitcast %x : f64 to i64
  return
}
