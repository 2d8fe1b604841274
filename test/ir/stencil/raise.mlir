// RUN: halocline opt %s --split-input-file --stencil-raise | FileCheck %s
// RUN: not halocline opt %s --split-input-file --convert-stencil-to-loops 2>&1 | FileCheck %s --check-prefix=UNRAISED

!f = !stencil.field<[-4,20]xf64>

// CHECK-LABEL: @shift
// CHECK-NEXT: %[[T:.*]] = stencil.load %arg0
// CHECK-NEXT: %[[U:.*]] = stencil.apply(%{{.*}} = %[[T]]
// CHECK: stencil.store %[[U]] to %arg0(<[0], [16]>)
// UNRAISED: this reads a field that its stage writes; run `stencil-raise`
func.func @shift(%a: !f) {
  stencil.apply(%x = %a : !f) outs (%a : !f) {
    %v = stencil.access %x[1] : !f
    stencil.return %v : f64
  } to <[0], [16]>
  return
}

// -----

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// CHECK-LABEL: @zeros
// CHECK: %[[NEW:.*]] = stencil.alloc scratch
// CHECK: arith.constant 0.0
// CHECK: stencil.store {{.*}} to %[[NEW]](<[-4], [20]>)
func.func @zeros(%b: !f) {
  %new = stencil.alloc : !f
  %t = stencil.load %new : !f -> !t
  stencil.store %t to %b(<[0], [16]>) : !t to !f
  return
}

// -----

!f = !stencil.field<[0,2]x[0,2]x[0,6]xf64>

// UNRAISED: this reads a field that its stage writes; run `stencil-raise`
func.func @state_read(%a: !f) {
  stencil.sweep() outs (%old = %a : !f, %new = %a : !f) {
    stencil.levels forward 1 to 6 {
      %below = stencil.access %old[0, 0, -1] : !f
      stencil.write %below to %new[0, 0, 0] : !f
    }
  } to <[0, 0, 1], [2, 2, 6]>
  return
}

// -----

!f = !stencil.field<[0,2]x[0,2]x[0,6]xf64>

// UNRAISED: this writes a field that another state writes; run `stencil-raise`
func.func @state_written(%a: !f, %x: f64, %y: f64) {
  stencil.sweep(%p = %x : f64, %q = %y : f64) outs (%first = %a : !f, %second = %a : !f) {
    stencil.levels forward 0 to 6 {
      stencil.write %q to %second[0, 0, 0] : !f
      stencil.write %p to %first[0, 0, 0] : !f
    }
  } to <[0, 0, 0], [2, 2, 6]>
  return
}
