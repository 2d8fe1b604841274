// RUN: halocline run %s --target cpu --check
// RUN: halocline run %s --target cpu --check --pass-pipeline canonicalize
// RUN: halocline opt %s --stencil-raise | FileCheck %s

// Inputs and states are snapshots, so they stay apart when they name the same field.
!f = !stencil.field<[0,4]x[0,3]x[0,6]xi32>
func.func @apart(%a: !f, %b: !f, %c: !f, %d: !f) {
  // CHECK: state(%[[OLD:[^ ]*]] = {{.*}}, %[[NEW:[^ ]*]] =
  // CHECK: stencil.access %[[OLD]][0, 0, -1]
  // CHECK: stencil.write {{.*}} to %[[NEW]][0, 0, 0]
  stencil.sweep() outs (%old = %a : !f, %new = %a : !f) {
    stencil.levels forward 1 to 6 {
      %below = stencil.access %old[0, 0, -1] : !f
      stencil.write %below to %new[0, 0, 0] : !f
    }
  } to <[0, 0, 1], [4, 3, 6]>

  // The state that is only read comes last, and must not bring the old values back.
  stencil.sweep() outs (%new = %b : !f, %old = %b : !f) {
    stencil.levels forward 1 to 6 {
      %below = stencil.access %old[0, 0, -1] : !f
      stencil.write %below to %new[0, 0, 0] : !f
    }
  } to <[0, 0, 1], [4, 3, 6]>

  // Both write level 3, where the second wins.
  stencil.sweep() outs (%first = %c : !f, %second = %c : !f) {
    stencil.levels forward 3 to 6 {
      %two = arith.constant 2 : i32
      stencil.write %two to %second[0, 0, 0] : !f
    }
    stencil.levels forward 1 to 4 {
      %one = arith.constant 1 : i32
      stencil.write %one to %first[0, 0, 0] : !f
    }
  } to <[0, 0, 1], [4, 3, 6]>

  // The spare input makes the canonicaliser copy the body.
  stencil.sweep(%old = %d : !f, %spare = %a : !f) outs (%new = %d : !f) {
    stencil.levels forward 1 to 6 {
      %below = stencil.access %old[0, 0, -1] : !f
      stencil.write %below to %new[0, 0, 0] : !f
    }
  } to <[0, 0, 1], [4, 3, 6]>
  return
}
