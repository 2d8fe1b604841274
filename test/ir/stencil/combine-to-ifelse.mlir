// RUN: halocline opt %s --split-input-file --stencil-combine-to-ifelse | FileCheck %s
// RUN: halocline opt %s --split-input-file --stencil-combine-to-ifelse=internal-only | FileCheck %s --check-prefix=INTERNAL

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// CHECK-LABEL: @sides
// CHECK: %[[I:.*]] = stencil.index 0
// CHECK: %[[BELOW:.*]] = arith.cmpi slt, %[[I]], %c3
// CHECK: scf.if %[[BELOW]]
// CHECK-NEXT: arith.constant 1.0
// CHECK: } else {
// CHECK-NEXT: stencil.access %{{.*}}[0]
// CHECK-NOT: stencil.combine
// INTERNAL-LABEL: @sides
// INTERNAL: stencil.combine
func.func @sides(%a: !f, %b: !f) {
  %t = stencil.load %a : !f -> !t
  %one = stencil.apply() -> (!t) {
    %c = arith.constant 1.0 : f64
    stencil.return %c : f64
  }
  %c = stencil.combine 0 at 3 lower = (%one : !t) upper = (%t : !t) : !t
  stencil.store %c to %b(<[0], [16]>) : !t to !f
  return
}

// -----

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// CHECK-LABEL: @one_side
// CHECK: } else {
// CHECK-NEXT: stencil.store_result : !stencil.result<f64>
func.func @one_side(%b: !f) {
  %one = stencil.apply() -> (!t) {
    %c = arith.constant 1.0 : f64
    stencil.return %c : f64
  }
  %c = stencil.combine 0 at 3 lower = () upper = () lowerext = %one : !t : !t
  stencil.store %c to %b(<[0], [16]>) : !t to !f
  return
}

// -----

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// INTERNAL-LABEL: @read_later
// INTERNAL-NOT: stencil.combine
func.func @read_later(%a: !f, %b: !f) {
  %t = stencil.load %a : !f -> !t
  %one = stencil.apply() -> (!t) {
    %c = arith.constant 1.0 : f64
    stencil.return %c : f64
  }
  %c = stencil.combine 0 at 3 lower = (%one : !t) upper = (%t : !t) : !t
  %d = stencil.apply(%x = %c : !t) -> (!t) {
    %l = stencil.access %x[-1] : !t
    %r = stencil.access %x[1] : !t
    %d = arith.subf %r, %l : f64
    stencil.return %d : f64
  }
  stencil.store %d to %b(<[0], [16]>) : !t to !f
  return
}
