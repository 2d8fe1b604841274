// RUN: halocline opt %s --split-input-file --stencil-pin-fields | FileCheck %s

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// CHECK: @views(%arg0: !stencil.field<[-4,20]xf64>, %arg1: !stencil.field<[-4,20]xf64>)
// CHECK-NEXT: %[[T:.*]] = stencil.load %arg0
// CHECK-NEXT: stencil.store %[[T]] to %arg1
// CHECK-NEXT: return
func.func @views(%a: !stencil.field<?xf64>, %b: memref<24xf64>) {
  %in = stencil.cast %a : !stencil.field<?xf64> -> !f
  %out = stencil.external_load %b : memref<24xf64> -> !f
  %t = stencil.load %in : !f -> !t
  stencil.store %t to %out(<[0], [16]>) : !t to !f
  stencil.external_store %out to %b : !f to memref<24xf64>
  return
}
