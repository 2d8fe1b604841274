// RUN: halocline opt %s --split-input-file --stencil-fast-math | FileCheck %s

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// CHECK: arith.subf {{.*}} fastmath<reassoc,nsz,arcp,contract>
func.func @odd(%a: !f, %b: !f) {
  %t = stencil.load %a : !f -> !t
  %u = stencil.apply(%x = %t : !t) -> (!t) {
    %l = stencil.access %x[0] : !t
    %r = stencil.access %x[1] : !t
    %d = arith.subf %r, %l : f64
    stencil.return %d : f64
  }
  stencil.store %u to %b(<[0], [10]>) : !t to !f
  return
}
