// RUN: not halocline opt %s --split-input-file 2>&1 | FileCheck %s

// Types and attributes that do not parse.

// CHECK: error: a stencil type must be fully dynamic or fully sized
func.func @refused(%f: !stencil.field<[0,8]x?xf64>) {
  return
}

// -----

// CHECK: error: an upper bound must be greater than its lower bound
func.func @refused(%f: !stencil.field<[8,8]xf64>) {
  return
}

// -----

// CHECK: error: a stencil type has at most 3 dimensions
func.func @refused(%f: !stencil.temp<?x?x?x?xf64>) {
  return
}

// -----

// CHECK: error: a coordinate must fit in 32 bits
func.func @refused(%f: !stencil.field<[0,4000000000]xf64>) {
  return
}

// -----

// CHECK: error: `axes` takes one of i, j, k for each dimension, in that order
func.func @refused(%f: !stencil.temp<?x?xf64, axes = ki>) {
  return
}

// -----

// CHECK: error: a data dimension must have a size of at least 1
func.func @refused(%f: !stencil.temp<?xf64, data = [0]>) {
  return
}
