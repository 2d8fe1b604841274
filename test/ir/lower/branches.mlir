// RUN: halocline opt %s --select-gpu-branches | FileCheck %s

module attributes {gpu.container_module} {
  gpu.module @kernels {
    // CHECK-LABEL: func.func @nested
    // CHECK-SAME:    %[[U:[^:]*]]: f64, %[[A:[^:]*]]: f64, %[[B:[^:]*]]: f64
    // CHECK:       %[[OUTER:.*]] = arith.cmpf ogt
    // CHECK:       %[[X:.*]] = arith.mulf %[[U]], %[[A]]
    // CHECK:       %[[INNER:.*]] = arith.cmpf olt
    // CHECK:       %[[SUM:.*]] = arith.addf
    // CHECK:       %[[Y:.*]] = arith.select %[[INNER]], %[[SUM]], %[[B]]
    // CHECK:       %[[FIRST:.*]] = arith.select %[[OUTER]], %[[X]], %[[Y]]
    // CHECK:       %[[SECOND:.*]] = arith.select %[[OUTER]], %[[A]], %[[U]]
    // CHECK:       return %[[FIRST]], %[[SECOND]]
    func.func @nested(%u: f64, %a: f64, %b: f64) -> (f64, f64) {
      %outer = arith.cmpf ogt, %u, %a : f64
      %r:2 = scf.if %outer -> (f64, f64) {
        %x = arith.mulf %u, %a : f64
        scf.yield %x, %a : f64, f64
      } else {
        %inner = arith.cmpf olt, %a, %b : f64
        %y = scf.if %inner -> f64 {
          %sum = arith.addf %a, %b : f64
          scf.yield %sum : f64
        } else {
          scf.yield %b : f64
        }
        scf.yield %y, %u : f64, f64
      }
      return %r#0, %r#1 : f64, f64
    }

    // CHECK-LABEL: func.func @kept
    // CHECK-NOT:   arith.select
    // CHECK:       return
    func.func @kept(%u: f64, %a: f64, %i: index, %j: index, %field: memref<8xf64>) -> (f64, f64, f64) {
      %on_data = arith.cmpf ogt, %u, %a : f64
      %may_leave_field = scf.if %on_data -> f64 {
        %x = memref.load %field[%i] : memref<8xf64>
        scf.yield %x : f64
      } else {
        scf.yield %a : f64
      }
      %dear = scf.if %on_data -> f64 {
        %x = arith.divf %u, %a : f64
        scf.yield %x : f64
      } else {
        scf.yield %a : f64
      }
      %on_position = arith.cmpi slt, %i, %j : index
      %at_edge = scf.if %on_position -> f64 {
        %x = arith.mulf %u, %a : f64
        scf.yield %x : f64
      } else {
        scf.yield %a : f64
      }
      return %may_leave_field, %dear, %at_edge : f64, f64, f64
    }
  }
}
