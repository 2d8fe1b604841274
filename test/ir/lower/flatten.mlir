// RUN: halocline opt %s --flatten-kernel-accesses | FileCheck %s
// RUN: halocline opt %s --flatten-kernel-accesses | mlir-opt --split-input-file

// CHECK-LABEL: func.func @neighbours
// CHECK-SAME:    %[[I:[^:]*]]: index, %[[J:[^:]*]]: index
// CHECK:       %[[FLAT:.*]] = memref.reinterpret_cast {{.*}} to memref<511xf64>
// CHECK:       %[[ROW:.*]] = arith.muli %[[J]], %c64
// CHECK:       %[[SHARED:.*]] = arith.addi %[[ROW]], %[[I]]
// CHECK:       %[[FROM:.*]] = arith.addi %[[SHARED]], %c66
// CHECK:       memref.load %[[FLAT]][%[[FROM]]]
// CHECK:       %[[TO:.*]] = arith.addi %[[SHARED]], %c3
// CHECK:       memref.store %{{.*}}, %[[FLAT]][%[[TO]]]
!field = memref<8x60xf64, strided<[64, 1], offset: 3>>
module {
  module {
    func.func @neighbours(%i: index, %j: index, %a: !field) {
      %c1 = arith.constant 1 : index
      %above = arith.addi %c1, %j : index
      %left = arith.subi %i, %c1 : index
      %value = memref.load %a[%above, %left] : !field
      memref.store %value, %a[%j, %i] : !field
      return
    }
  }
}
