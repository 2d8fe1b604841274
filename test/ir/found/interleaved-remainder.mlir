// RUN: halocline run %s --target cpu --check

// The four stores of a tile are an interleaved group to LLVM, and one point is left after them.
!field = !stencil.field<[0,33]xindex>
!temp = !stencil.temp<?xindex>
func.func @fill(%f: !field) {
  %t = stencil.apply() -> (!temp) attributes {stencil.tile = array<i64: 4, 1, 1>} {
    %five = arith.constant 5 : index
    stencil.return %five : index
  }
  stencil.store %t to %f(<[0], [33]>) : !temp to !field
  return
}
