// RUN: halocline opt %s --stencil-schedule=dense | FileCheck %s --check-prefix=OPTION
// RUN: halocline opt %s --convert-stencil-to-loops | FileCheck %s --check-prefix=LOOPS

!f = !stencil.field<[-1,10]x[0,4]xf64>

// OPTION-LABEL: func.func @plain
// OPTION-SAME: stencil.layouts = [{phase = 8 : i64, strides = array<i64: 1, 11>}, {}]
// LOOPS: func.func @plain(%arg0: memref<4x11xf64, strided<[12, 1], offset: 1>>
func.func @plain(%a: !f, %scalar: f64) {
  return
}

// OPTION-LABEL: func.func @stated
// OPTION-SAME: stencil.layouts = [{strides = array<i64: 1, 20>}]
func.func @stated(%a: !f) attributes {stencil.layouts = [{strides = array<i64: 1, 20>}]} {
  return
}

// LOOPS: func.func @short_form(%arg0: memref<4x11xf64{{(, strided<\[11, 1\]>)?}}>)
func.func @short_form(%a: !f) attributes {stencil.dense} {
  return
}
