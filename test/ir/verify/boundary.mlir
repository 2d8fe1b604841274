// RUN: not halocline opt %s --split-input-file 2>&1 | FileCheck %s

// CHECK: error: `stencil.boundary` needs a positive 32-bit size for each of 1 axes, but got [0]
!t = !stencil.temp<?xf64>
func.func @refused(%t: !t) {
  %u = stencil.boundary %t size [0] lower ["nearest"] upper ["nearest"] : !t -> !t
  return
}

// -----

// CHECK: error: `stencil.boundary` needs a rule in `upper` for each of 1 axes, but got 0
!t = !stencil.temp<?xf64>
func.func @refused(%t: !t) {
  %u = stencil.boundary %t size [8] lower ["nearest"] upper [] : !t -> !t
  return
}

// -----

// CHECK: error: `stencil.boundary` has no rule "open"; the rules are fixed, periodic, nearest, zero_gradient
!t = !stencil.temp<?xf64>
func.func @refused(%t: !t) {
  %u = stencil.boundary %t size [8] lower ["open"] upper ["nearest"] : !t -> !t
  return
}

// -----

// CHECK: error: `stencil.boundary` needs both sides along i to be periodic, or neither
!t = !stencil.temp<?xf64>
func.func @refused(%t: !t) {
  %u = stencil.boundary %t size [8] lower ["periodic"] upper ["nearest"] : !t -> !t
  return
}

// -----

// CHECK: error: `stencil.boundary` needs both sides along i to be fixed, or neither
!t = !stencil.temp<?xf64>
func.func @refused(%t: !t) {
  %u = stencil.boundary %t size [8] lower ["nearest"] upper ["fixed"] : !t -> !t
  return
}

// -----

// CHECK: error: `stencil.boundary` needs an axis that is not fixed
!t = !stencil.temp<?xf64>
func.func @refused(%t: !t) {
  %u = stencil.boundary %t size [8] lower ["fixed"] upper ["fixed"] : !t -> !t
  return
}

// -----

// CHECK: error: `stencil.boundary` needs a temp without data dimensions
!t = !stencil.temp<?xf64, data = [2]>
func.func @refused(%t: !t) {
  %u = stencil.boundary %t size [8] lower ["nearest"] upper ["nearest"] : !t -> !t
  return
}
