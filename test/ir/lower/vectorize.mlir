// RUN: halocline opt %s --split-input-file --vectorize-cpu-loops --canonicalize | FileCheck %s

// The last vector overlaps the one before, and only its store needs a mask. A clamp that never
// binds leaves a row of elements.
// CHECK-LABEL: @remainder
// CHECK:       scf.parallel ({{.*}}) = (%c0) to (%c3)
// CHECK:         arith.minsi %{{.*}}, %c6
// CHECK:         vector.load {{.*}} vector<4xf64>
// CHECK:         scf.if
// CHECK-NEXT:      vector.store
// CHECK-NEXT:    } else {
// CHECK-NEXT:      vector.maskedstore
func.func @remainder(%in: memref<10xf64>, %out: memref<10xf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c10 = arith.constant 10 : index
  scf.parallel (%i) = (%c0) to (%c10) step (%c1) {
    %clamped = arith.maxsi %i, %c0 : index
    %x = memref.load %in[%clamped] : memref<10xf64>
    memref.store %x, %out[%i] : memref<10xf64>
  } {stencil.vector = 4}
  return
}

// -----

// A costly side runs only if some lane takes it, and a load that may leave its buffer has a mask.
// CHECK-LABEL: @costly
// CHECK:       %[[TAKES:.*]] = arith.cmpf
// CHECK:       %[[ANY:.*]] = vector.reduction <or>, %[[TAKES]]
// CHECK:       scf.if %[[ANY]]
// CHECK:         vector.maskedload %{{.*}}, %[[TAKES]]
// CHECK:         arith.divf {{.*}} vector<8xf32>
// CHECK:         arith.select %[[TAKES]]
func.func @costly(%a: memref<16xf32>, %out: memref<16xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %zero = arith.constant 0.0 : f32
  scf.parallel (%i) = (%c0) to (%c16) step (%c1) {
    %x = memref.load %a[%i] : memref<16xf32>
    %takes = arith.cmpf ogt, %x, %zero : f32
    %y = scf.if %takes -> f32 {
      %next = arith.addi %i, %c1 : index
      %z = memref.load %a[%next] : memref<16xf32>
      %ratio = arith.divf %z, %x : f32
      scf.yield %ratio : f32
    } else {
      scf.yield %x : f32
    }
    memref.store %y, %out[%i] : memref<16xf32>
  } {stencil.vector = 8}
  return
}

// -----

// A wrapped index takes a row of elements wherever it does not wrap.
// CHECK-LABEL: @wrapped
// CHECK:       scf.if
// CHECK-NEXT:    vector.load
// CHECK:       } else {
// CHECK:         vector.gather
func.func @wrapped(%in: memref<12xf64>, %out: memref<12xf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c12 = arith.constant 12 : index
  scf.parallel (%i) = (%c0) to (%c12) step (%c1) {
    %next = arith.addi %i, %c1 : index
    %wrapped = arith.remui %next, %c12 : index
    %x = memref.load %in[%wrapped] : memref<12xf64>
    memref.store %x, %out[%i] : memref<12xf64>
  } {stencil.vector = 4}
  return
}

// -----

// A lane that has left a loop goes on loading, so its counter is reset to a value that is safe.
// CHECK-LABEL: @uneven_loop
// CHECK:       scf.while
// CHECK:       ^bb0(%[[ACTIVE:.*]]: vector<4xi1>, %[[COUNTER:[^:]*]]: vector<4xindex>
// CHECK:         %[[SAFE:.*]] = arith.select %[[ACTIVE]], %[[COUNTER]],
// CHECK:         vector.gather %{{.*}} [%[[SAFE]]]
func.func @uneven_loop(%in: memref<8xf64>, %out: memref<8xf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  scf.parallel (%i) = (%c0) to (%c8) step (%c1) {
    scf.for %n = %i to %c8 step %c1 {
      %x = memref.load %in[%n] : memref<8xf64>
      memref.store %x, %out[%i] : memref<8xf64>
    }
  } {stencil.vector = 4}
  return
}
