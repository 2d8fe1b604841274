// RUN: halocline opt %s --split-input-file --stencil-permute-axes | FileCheck %s

!f = !stencil.field<[-1,9]x[0,6]x[0,4]xf64>
!p = !stencil.field<[0,8]x[0,6]xf64>
!t = !stencil.temp<?x?x?xf64>

// CHECK-LABEL: @c_order
// CHECK-SAME: !stencil.field<[0,4]x[0,6]x[-1,9]xf64>
// CHECK-SAME: !stencil.field<[0,6]x[0,8]xf64, axes = {{.*}}j{{.*}}k
// CHECK-SAME: stencil.axes = array<i64: 2, 1, 0>
// CHECK-SAME: {strides = array<i64: 1, 4, 24>}, {strides = array<i64: 1, 6>}
// CHECK: stencil.tile = array<i64: 2, 1, 1>
// CHECK: stencil.access %{{.*}}[0, 0, -1]
// CHECK: stencil.access %{{.*}}[_, 0, 0]
// CHECK: stencil.index 0
// CHECK: stencil.store {{.*}}(<[0, 0, 0], [4, 6, 8]>)
func.func @c_order(%u: !f, %c: !p) attributes {
  stencil.layouts = [{strides = array<i64: 24, 4, 1>}, {strides = array<i64: 6, 1>}]
} {
  %old = stencil.load %u : !f -> !t
  %new = stencil.apply(%a = %old : !t, %b = %c : !p) -> (!t) attributes {stencil.tile = array<i64: 2, 1, 1>} {
    %x = stencil.access %a[-1, 0, 0] : !t
    %y = stencil.access %b[0, 0, _] : !p
    %k = stencil.index 2 <[0, 0, 0]>
    %z = arith.mulf %x, %y : f64
    stencil.return %z : f64
  }
  stencil.store %new to %u(<[0, 0, 0], [8, 6, 4]>) : !t to !f
  return
}

// -----

!f = !stencil.field<[0,8]x[0,6]x[0,4]xf64>

// A broadcast array has no say, and neither has the sign of a stride.
// CHECK-LABEL: @fortran_order
// CHECK-NOT: stencil.axes
func.func @fortran_order(%u: !f, %v: !f) attributes {
  stencil.layouts = [{strides = array<i64: 0, 0, 1>}, {strides = array<i64: 1, -8, -48>}]
} {
  return
}
