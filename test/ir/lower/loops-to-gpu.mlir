// RUN: halocline opt %s --split-input-file --convert-loops-to-gpu | FileCheck %s
// RUN: halocline opt %s --split-input-file --convert-loops-to-gpu | mlir-opt --split-input-file

// A block that divides the loop needs no guard. Pure scalars are computed in the launch.
// CHECK-LABEL: func.func @divides
// CHECK-SAME:    %[[SCALE:[^:]*]]: f64
// CHECK:       %[[GX:.*]] = arith.constant 2 : index
// CHECK-NEXT:  %[[GY:.*]] = arith.constant 3 : index
// CHECK-NEXT:  %[[GZ:.*]] = arith.constant 1 : index
// CHECK-NEXT:  %[[BX:.*]] = arith.constant 32 : index
// CHECK-NEXT:  %[[BY:.*]] = arith.constant 4 : index
// CHECK-NEXT:  %[[BZ:.*]] = arith.constant 1 : index
// CHECK-NEXT:  gpu.launch blocks({{.*}}) in (%{{.*}} = %[[GX]], %{{.*}} = %[[GY]], %{{.*}} = %[[GZ]])
// CHECK-SAME:    threads({{.*}}) in (%{{.*}} = %[[BX]], %{{.*}} = %[[BY]], %{{.*}} = %[[BZ]])
// CHECK-NEXT:    %[[SQUARE:.*]] = arith.mulf %[[SCALE]], %[[SCALE]]
// CHECK-NOT:     scf.if
// CHECK:         memref.store %[[SQUARE]]
func.func @divides(%out: memref<12x64xf64>, %scale: f64) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c12 = arith.constant 12 : index
  %c64 = arith.constant 64 : index
  %square = arith.mulf %scale, %scale : f64
  scf.parallel (%i, %j) = (%c0, %c0) to (%c64, %c12) step (%c1, %c1) {
    memref.store %square, %out[%j, %i] : memref<12x64xf64>
  } {stencil.block = array<i64: 32, 4, 1>}
  return
}

// -----

// Only the dimension with a remainder is guarded: 3, 5, ..., 99 are 49 iterations.
// CHECK-LABEL: func.func @remainder
// CHECK:       gpu.launch
// CHECK:         %[[COUNT:.*]] = arith.constant 49 : index
// CHECK-NEXT:    %[[WITHIN:.*]] = arith.cmpi ult, %{{.*}}, %[[COUNT]]
// CHECK-NOT:     arith.cmpi
// CHECK:         scf.if %[[WITHIN]]
// CHECK-NEXT:      memref.store
func.func @remainder(%out: memref<8x100xf64>, %value: f64) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c8 = arith.constant 8 : index
  %c100 = arith.constant 100 : index
  scf.parallel (%i, %j) = (%c3, %c0) to (%c100, %c8) step (%c2, %c1) {
    memref.store %value, %out[%j, %i] : memref<8x100xf64>
  } {stencil.block = array<i64: 32, 4, 1>}
  return
}

// -----

// With k before j, the grid's y counts levels.
// CHECK-LABEL: func.func @ordered
// CHECK:       arith.constant 1 : index
// CHECK-NEXT:  arith.constant 5 : index
// CHECK-NEXT:  arith.constant 7 : index
// CHECK:       gpu.launch blocks(%{{[^,]*}}, %[[Y:[^,]*]], %[[Z:[^)]*]])
// CHECK:         memref.store %{{.*}}[%[[Y]], %[[Z]], %{{.*}}]
func.func @ordered(%out: memref<5x7x32xf64>, %value: f64) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c5 = arith.constant 5 : index
  %c7 = arith.constant 7 : index
  %c32 = arith.constant 32 : index
  scf.parallel (%i, %j, %k) = (%c0, %c0, %c0) to (%c32, %c7, %c5) step (%c1, %c1, %c1) {
    memref.store %value, %out[%k, %j, %i] : memref<5x7x32xf64>
  } {stencil.block = array<i64: 32, 1, 1>, stencil.order = array<i64: 0, 2, 1>}
  return
}

// -----

// More than 65535 blocks along y are folded into x.
// CHECK-LABEL: func.func @tall
// CHECK:       arith.constant 140000 : index
// CHECK:       gpu.launch blocks(%[[X:[^,]*]],
// CHECK:         arith.remui %[[X]], %c2
// CHECK:         %[[J:.*]] = arith.divui %[[X]], %c2
// CHECK:         memref.store %{{.*}}[%[[J]], %{{.*}}]
func.func @tall(%out: memref<70000x64xf32>, %value: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %rows = arith.constant 70000 : index
  scf.parallel (%i, %j) = (%c0, %c0) to (%c64, %rows) step (%c1, %c1) {
    memref.store %value, %out[%j, %i] : memref<70000x64xf32>
  } {stencil.block = array<i64: 32, 1, 1>}
  return
}

// -----

// What `canonicalize` leaves of a loop of one iteration runs in one thread.
// CHECK-LABEL: func.func @single_point
// CHECK:       gpu.launch
// CHECK:         memref.load
// CHECK-NEXT:    arith.negf
// CHECK-NEXT:    memref.store
// CHECK-NEXT:    gpu.terminator
func.func @single_point(%field: memref<1xf64>) {
  %c0 = arith.constant 0 : index
  %value = memref.load %field[%c0] : memref<1xf64>
  %negated = arith.negf %value : f64
  memref.store %negated, %field[%c0] : memref<1xf64>
  return
}
