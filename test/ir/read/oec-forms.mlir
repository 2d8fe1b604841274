// RUN: halocline opt %s -split-input-file | halocline opt -split-input-file | FileCheck %s

// Masked dimensions become axes, and bounds move into the types.
// CHECK-LABEL: func.func @masked(%arg0: !stencil.field<?xf32, axes = j>, %arg1: !stencil.field<?x?x?xf32>) attributes {stencil.program}
// CHECK: stencil.cast %arg0 {{.*}} -> !stencil.field<[-1,9]xf32, axes = j>
// CHECK: stencil.load {{.*}} -> !stencil.temp<[-1,8]xf32, axes = j>
// CHECK: stencil.apply({{.*}}) -> (!stencil.temp<[0,5]x[0,8]x[2,3]xf32>)
// CHECK: %[[J:.*]] = stencil.index 1 <[0, 1, 0]>
// CHECK: stencil.access %{{.*}}[_, -1, _]
// CHECK: stencil.dyn_access %{{.*}}[%[[J]]] in <[-1]> : <[0]>
// CHECK: stencil.store %{{.*}} to %{{.*}}(<[0, 0, 2], [5, 8, 3]>)
func @masked(%rows: !stencil.field<0x?x0xf32>, %out: !stencil.field<?x?x?xf32>) attributes {stencil.program} {
  %r = stencil.cast %rows([7, -1, 7] : [7, 9, 7]) : (!stencil.field<0x?x0xf32>) -> !stencil.field<0x10x0xf32>
  %o = stencil.cast %out([0, 0, 0] : [5, 8, 3]) : (!stencil.field<?x?x?xf32>) -> !stencil.field<5x8x3xf32>
  %t = stencil.load %r([0, -1, 0] : [5, 8, 3]) : (!stencil.field<0x10x0xf32>) -> !stencil.temp<0x9x0xf32>
  %sum = stencil.apply (%a = %t : !stencil.temp<0x9x0xf32>) -> !stencil.temp<5x8x1xf32> {
    %i = stencil.index 0 [0, 0, 0] : index
    %j = stencil.index 1 [0, 1, 0] : index
    %x = stencil.access %a[4, -1, 4] : (!stencil.temp<0x9x0xf32>) -> f32
    %y = stencil.dyn_access %a(%i, %j, %i) in [-9, -1, -9] : [9, 0, 9] : (!stencil.temp<0x9x0xf32>) -> f32
    %z = addf %x, %y : f32 loc("model.f90":12:3)
    stencil.return %z : f32
  } to ([0, 0, 2] : [5, 8, 3])
  stencil.store %sum to %o([0, 0, 2] : [5, 8, 3]) : !stencil.temp<5x8x1xf32> to !stencil.field<5x8x3xf32>
  return
}

// -----

// CHECK-LABEL: func.func @pieces(%arg0: i1) -> !stencil.temp<[0,4]x[0,4]x[0,4]xi32>
// CHECK: %[[TWO:.*]]:2 = stencil.apply
// CHECK: scf.if %{{.*}} -> (!stencil.result<i32>)
// CHECK: stencil.store_result : !stencil.result<i32>
// CHECK: stencil.return {{.*}} unroll <[2, 1, 1]>
// CHECK: %[[JOINED:.*]]:2 = stencil.combine 1 at 2 lower = () upper = () lowerext = %[[TWO]]#0 : {{.*}} upperext = %[[TWO]]#1
// CHECK: stencil.buffer %[[JOINED]]#1
// CHECK: func.func private @declared(f64) -> f64
module {
  func @pieces(%flag: i1) -> !stencil.temp<4x4x4xi32> {
    %low, %high = stencil.apply (%f = %flag : i1) -> (!stencil.temp<4x4x4xi32>, !stencil.temp<4x4x4xi32>) {
      %seven = constant 7 : i32
      %some = stencil.store_result %seven : (i32) -> !stencil.result<i32>
      %maybe = scf.if %f -> !stencil.result<i32> {
        scf.yield %some : !stencil.result<i32>
      } else {
        %none = stencil.store_result : () -> !stencil.result<i32>
        scf.yield %none : !stencil.result<i32>
      }
      stencil.return unroll [2, 1, 1] %some, %maybe, %maybe, %some : !stencil.result<i32>, !stencil.result<i32>, !stencil.result<i32>, !stencil.result<i32>
    } to ([0, 0, 0] : [4, 4, 4])
    %both:2 = stencil.combine 1 at 2 lower = () upper = ()
      lowerext = (%low : !stencil.temp<4x4x4xi32>) upperext = (%high : !stencil.temp<4x4x4xi32>)
      ([0, 0, 0] : [4, 4, 4]) : !stencil.temp<4x4x4xi32>, !stencil.temp<4x4x4xi32>
    %kept = stencil.buffer %both#1([0, 0, 0] : [4, 4, 4]) : (!stencil.temp<4x4x4xi32>) -> !stencil.temp<4x4x4xi32>
    return %kept : !stencil.temp<4x4x4xi32>
  }
  func @declared(f64) -> f64
}

// -----

// What 2020's `-mlir-print-op-generic` wrote.
// CHECK-LABEL: func.func @generic(%arg0: f64) -> i1
// CHECK-NEXT: %[[HALF:.*]] = arith.constant 5.000000e-01 : f64
// CHECK-NEXT: arith.cmpf ole, %arg0, %[[HALF]]
"module"() ( {
  "func"() ( {
  ^bb0(%x: f64):
    %half = "std.constant"() {value = 5.0e-01 : f64} : () -> f64
    %below = "std.cmpf"(%x, %half) {predicate = 5 : i64} : (f64, f64) -> i1
    "std.return"(%below) : (i1) -> ()
  }) {sym_name = "generic", type = (f64) -> i1} : () -> ()
  "module_terminator"() : () -> ()
}) : () -> ()

// -----

// CHECK-LABEL: func.func @standard
// CHECK-NEXT: arith.constant 0x7FF0000000000000 : f64
// CHECK-NEXT: arith.constant -1 : i8
// CHECK-NEXT: arith.constant false
// CHECK-NEXT: arith.cmpi uge
// CHECK-NEXT: arith.cmpf une
// CHECK-NEXT: arith.xori
// CHECK-NEXT: arith.divsi
// CHECK-NEXT: arith.shrui
// CHECK-NEXT: arith.extsi %{{.*}} : i8 to i64
// CHECK-NEXT: arith.truncf %{{.*}} : f64 to f32
// CHECK-NEXT: math.ceil
// CHECK-NEXT: math.tanh
// CHECK-NEXT: scf.for %{{.*}} = %arg1 to %arg1 step %arg1 iter_args(%[[SUM:.*]] = %arg0) -> (f64)
// CHECK-NEXT: arith.select %{{.*}}, %[[SUM]], %arg0
// CHECK: scf.if %false {
// CHECK-NEXT: }
func @standard(%x: f64, %n: index) {
  %infinity = constant 0x7FF0000000000000 : f64
  %ones = constant 255 : i8
  %no = constant false
  %0 = cmpi "uge", %ones, %ones : i8
  %1 = cmpf une, %x, %infinity : f64
  %2 = xor %0, %1 : i1
  %3 = divi_signed %n, %n : index
  %4 = std.shift_right_unsigned %ones, %ones : i8
  %5 = sexti %4 : i8 to i64
  %6 = fptrunc %x : f64 to f32
  %7 = ceilf %6 : f32
  %8 = math.tanh %7 : f32
  %9 = scf.for %step = %n to %n step %n iter_args(%sum = %x) -> (f64) {
    %next = select %2, %sum, %x : i1, f64
    scf.yield %next : f64
  }
  scf.if %no {
  }
  return
}
