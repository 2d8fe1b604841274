// RUN: halocline opt %s --split-input-file --stencil-domain-split --stencil-shape-inference | FileCheck %s

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// CHECK: %[[SECOND:.*]] = stencil.apply() -> (!stencil.temp<[4,12]xf64>)
// CHECK: %[[FIRST:.*]] = stencil.apply() -> (!stencil.temp<[0,8]xf64>)
// CHECK: stencil.store %[[FIRST]] to %arg0
// CHECK: stencil.store %[[SECOND]] to %arg1
func.func @ranges(%a: !f, %b: !f) {
  %one = stencil.apply() -> (!t) {
    %c = arith.constant 1.0 : f64
    stencil.return %c : f64
  }
  stencil.store %one to %a(<[0], [8]>) : !t to !f
  stencil.store %one to %b(<[4], [12]>) : !t to !f
  return
}
