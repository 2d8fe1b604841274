// RUN: not halocline opt %s --split-input-file 2>&1 | FileCheck %s

// CHECK: func.func @current
module attributes {stencil.format = 1} {
  func.func @current() {
    return
  }
}

// -----

// CHECK: error: the IR is of format 3, but this Halocline reads formats up to 2
module attributes {stencil.format = 3 : i64} {
  stencil.yet_to_be_invented
}
