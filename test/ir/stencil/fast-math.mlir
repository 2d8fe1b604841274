// RUN: halocline opt %s --split-input-file --stencil-fast-math | FileCheck %s

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// CHECK: arith.subf {{.*}} fastmath<reassoc,nsz,arcp,contract>
// CHECK: math.sqrt {{.*}} fastmath<reassoc,nsz,arcp,contract>
// CHECK: stencil.math "exp"{{.*}}fastmath<reassoc,nsz,arcp,contract>
func.func @odd(%a: !f, %b: !f) {
  %t = stencil.load %a : !f -> !t
  %u = stencil.apply(%x = %t : !t) -> (!t) {
    %l = stencil.access %x[0] : !t
    %r = stencil.access %x[1] : !t
    %d = arith.subf %r, %l : f64
    %s = math.sqrt %d : f64
    %e = stencil.math "exp"(%s) : f64
    stencil.return %e : f64
  }
  stencil.store %u to %b(<[0], [10]>) : !t to !f
  return
}
