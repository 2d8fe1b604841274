// RUN: halocline opt %s --stencil-shape-inference --stencil-bufferize --stencil-plan-sliding=slide=rows | FileCheck %s --check-prefix=PLAN
// RUN: halocline opt %s --stencil-shape-inference --stencil-bufferize --stencil-plan-sliding=slide=rows --convert-stencil-to-loops -cse | FileCheck %s

!f = !stencil.field<[0,8]x[-1,17]x[0,4]xf64>
!t = !stencil.temp<?x?x?xf64>

// PLAN: stencil.launch = array<i64: 0, 0>, stencil.slide = "rows"
// PLAN: stencil.launch = array<i64: 0, 1>, stencil.slide = "rows"

// The reader lags by a row, so three rows of the temporary are alive, in a ring of four.
// CHECK-NOT: memref.alloc()
// CHECK:     scf.parallel
// CHECK:       memref.alloca() {{.*}} memref<1x4x8xf64>
// CHECK:       scf.for %{{.*}} = %c-1 to %c17
// CHECK:         arith.mulf
// CHECK:         scf.if
// CHECK:           arith.addf
func.func @ring(%a: !f, %r: !f) {
  %old = stencil.load %a : !f -> !t
  %square = stencil.apply(%x = %old : !t) -> (!t) {
    %v = stencil.access %x[0, 0, 0] : !t
    %w = arith.mulf %v, %v : f64
    stencil.return %w : f64
  }
  %sum = stencil.apply(%x = %square : !t) -> (!t) {
    %below = stencil.access %x[0, -1, 0] : !t
    %above = stencil.access %x[0, 1, 0] : !t
    %w = arith.addf %below, %above : f64
    stencil.return %w : f64
  }
  stencil.store %sum to %r(<[0, 0, 0], [8, 16, 4]>) : !t to !f
  return
}
