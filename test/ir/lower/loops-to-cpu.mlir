// RUN: halocline opt %s --split-input-file --convert-loops-to-cpu | FileCheck %s
// RUN: halocline opt %s --split-input-file --convert-loops-to-cpu | mlir-opt --split-input-file

// Where rows are many, each is a task. The kernel is passed only buffers and parameters.
// CHECK-LABEL: func.func @rows
// CHECK:         call @rows_kernel0(%c0, %c2000, %arg1, %arg0)
// CHECK:       func.func private @rows_kernel0(index, index, f64, memref<40x50x30xf64>)
// CHECK:       module {
// CHECK-NEXT:    func.func @rows_kernel0(%[[BEGIN:[^:]*]]: index, %[[END:[^:]*]]: index,
// CHECK-NEXT:      %[[SQUARE:.*]] = arith.mulf
// CHECK:           scf.for %[[TASK:.*]] = %[[BEGIN]] to %[[END]]
// CHECK:             %[[J:.*]] = arith.remui %[[TASK]], %c50
// CHECK:             %[[K:.*]] = arith.divui %[[TASK]], %c50
// CHECK:             scf.for %[[I:.*]] = %c0 to %c30
// CHECK-NEXT:          memref.store %[[SQUARE]], %{{.*}}[%[[K]], %[[J]], %[[I]]]
func.func @rows(%out: memref<40x50x30xf64>, %scale: f64) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c30 = arith.constant 30 : index
  %c40 = arith.constant 40 : index
  %c50 = arith.constant 50 : index
  %square = arith.mulf %scale, %scale : f64
  scf.parallel (%i, %j, %k) = (%c0, %c0, %c0) to (%c30, %c50, %c40) step (%c1, %c1, %c1) {
    memref.store %square, %out[%k, %j, %i] : memref<40x50x30xf64>
  }
  return
}

// -----

// One long row is cut into pieces, so that every core gets some.
// CHECK-LABEL: func.func @line
// CHECK:         call @line_kernel0(%c0, %c40,
// CHECK:       scf.for %[[TASK:.*]] =
// CHECK:         %[[FIRST:.*]] = arith.muli %[[TASK]], %c256
// CHECK:         %[[LAST:.*]] = arith.minsi %{{.*}}, %c10000
// CHECK-NEXT:    scf.for %{{.*}} = %[[FIRST]] to %[[LAST]]
func.func @line(%out: memref<10000xf32>, %value: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %end = arith.constant 10000 : index
  scf.parallel (%i) = (%c0) to (%end) step (%c1) {
    memref.store %value, %out[%i] : memref<10000xf32>
  }
  return
}

// -----

// A function of branches is one task, and the host still allocates.
// CHECK-LABEL: func.func @branches
// CHECK-NEXT:    %[[BUFFER:.*]] = memref.alloc()
// CHECK:         call @branches_kernel0(%c0, %c1, %arg0, %[[BUFFER]])
// CHECK:       module {
// CHECK-NOT:     memref.alloc
// CHECK:         cf.br
func.func @branches(%value: f32) {
  %c0 = arith.constant 0 : index
  %buffer = memref.alloc() : memref<4xf32>
  cf.br ^next(%c0 : index)
^next(%i: index):
  memref.store %value, %buffer[%i] : memref<4xf32>
  return
}
