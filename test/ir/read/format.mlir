// RUN: not halocline opt %s --split-input-file 2>&1 | FileCheck %s

// CHECK: func.func @current
module attributes {stencil.format = 1} {
  func.func @current() {
    return
  }
}

// -----

// CHECK: error: the IR is of format 2, but this Halocline reads formats up to 1
module attributes {stencil.format = 2 : i64} {
  stencil.yet_to_be_invented
}
