// RUN: not halocline opt %s -split-input-file 2>&1 >%t | FileCheck %s
// RUN: FileCheck %s --check-prefix=GOOD <%t

func @typo(%x: f64) {
  // CHECK: error: `adf` is no operation that Halocline knows
  // CHECK-NEXT: oec-errors.mlir:[[@LINE+1]]:8
  %y = adf %x, %x : f64
  return
}

// -----

// A bad part does not stop those after it.
// GOOD: func.func @fine
func @fine() {
  return
}

// -----

func @undefined(%x: f64) {
  // CHECK: error: `%z` is not defined here
  // CHECK-NEXT: oec-errors.mlir:[[@LINE+1]]:17
  %y = addf %x, %z : f64
  return
}

// -----

func @twice(%x: f64) {
  // CHECK: error: `%x` is defined twice
  %x = negf %x : f64
  return
}

// -----

func @colon(%x: f64) {
  // CHECK: error: expected `:`, but found `f64`
  %y = negf %x f64
  return
}

// -----

func @sizes(%f: !stencil.field<?x?x?xf64>) {
  // CHECK: error: `stencil.cast` has bounds of size [4, 4, 5], but a type of size [4, 4, 4]
  %0 = stencil.cast %f([0, 0, -1] : [4, 4, 4]) : (!stencil.field<?x?x?xf64>) -> !stencil.field<4x4x4xf64>
  return
}

// -----

func @other_type(%f: !stencil.field<?x?x?xf64>) {
  // CHECK: error: `%f` is used with another type than its own
  %0 = stencil.cast %f([0, 0, 0] : [4, 4, 4]) : (!stencil.field<?x0x?xf64>) -> !stencil.field<4x0x4xf64>
  return
}

// -----

func @outside(%x: f64) {
  %0 = stencil.apply -> !stencil.temp<?x?x?xf64> {
    // CHECK: error: `%x` is not defined here
    stencil.return %x : f64
  }
  return
}

// -----

func @ahead() {
  %0 = stencil.apply seq(dim = 2, range = 0 to 4, dir = 1) -> !stencil.temp<?x?x?xf64> {
    // CHECK: error: `stencil.depend` must look back at a level that is already computed
    %1 = stencil.depend 0 [0, 0, 1] : f64
    stencil.return %1 : f64
  }
  return
}

// -----

func @range() {
  // CHECK: error: `256` is no value of type i8
  %0 = constant 256 : i8
  return
}

// -----

// The verifier's errors keep their places too.
func @verified(%f: !stencil.field<4x4x4xf64>) {
  // CHECK: error: `stencil.load` is too big for its field
  // CHECK-NEXT: oec-errors.mlir:[[@LINE+1]]:8
  %0 = stencil.load %f([0, 0, 0] : [5, 4, 4]) : (!stencil.field<4x4x4xf64>) -> !stencil.temp<5x4x4xf64>
  return
}

// -----

// CHECK: error: expected `}`, but the text ends
func @unclosed() {
  return
