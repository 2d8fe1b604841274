// RUN: halocline opt %s --split-input-file --stencil-shape-overlap | FileCheck %s

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// CHECK: %[[UPPER:.*]]:2 = stencil.combine 0 at 8 {{.*}} lowerext =
// CHECK: %[[ALL:.*]]:2 = stencil.combine 0 at 4 {{.*}} upper = (%[[UPPER]]#1 {{.*}} upperext = %[[UPPER]]#0
// CHECK: stencil.store %[[ALL]]#0 to %arg0(<[0], [8]>)
// CHECK: stencil.store %[[ALL]]#1 to %arg1(<[4], [12]>)
func.func @ranges(%a: !f, %b: !f) {
  %one = stencil.apply() -> (!t) {
    %c = arith.constant 1.0 : f64
    stencil.return %c : f64
  }
  stencil.store %one to %a(<[0], [8]>) : !t to !f
  stencil.store %one to %b(<[4], [12]>) : !t to !f
  return
}
