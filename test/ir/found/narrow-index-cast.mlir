// RUN: halocline run %s --target cpu --check

// A cast from `index` to a narrow integer and back cuts bits off, so it must not be dropped.
!f = !stencil.field<[0,300]xi64>
!t = !stencil.temp<?xi64>
func.func @there_and_back(%a: !f) {
  %t = stencil.apply() -> (!t) {
    %i = stencil.index 0 <[0]>
    %byte = arith.index_cast %i : index to i8
    %signed = arith.index_cast %byte : i8 to index
    %bit = arith.index_castui %i : index to i1
    %unsigned = arith.index_castui %bit : i1 to index
    %sum = arith.addi %signed, %unsigned : index
    %wide = arith.index_cast %sum : index to i64
    stencil.return %wide : i64
  }
  stencil.store %t to %a(<[0], [300]>) : !t to !f
  return
}
