// RUN: halocline opt %s --split-input-file --stencil-shape-inference --stencil-unrolling='unroll-index=0' --stencil-schedule=target=cuda -cse --convert-stencil-to-std -cse | FileCheck %s
// RUN: halocline opt %s --split-input-file --stencil-shape-inference --stencil-schedule --convert-stencil-to-std -cse | FileCheck %s --check-prefix=CPU
// RUN: halocline opt %s --split-input-file --stencil-shape-inference --convert-stencil-to-std | mlir-opt --split-input-file > /dev/null
// RUN: not halocline opt %s --split-input-file --convert-stencil-to-loops 2>&1 | FileCheck %s --check-prefix=EARLY

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// EARLY: run `stencil-bufferize` first

// Whole tiles use vectors; the remainder reads only what its one lane needs.
// CHECK-LABEL: @remainder(%arg0: memref<24xf64, strided<[1]>>
// CHECK: scf.parallel {{.*}} to (%c5)
// CHECK: scf.if
// CHECK: vector.load %arg0{{.*}} {alignment = 16 : i64}
// CHECK: memref.load %arg0
// CHECK: vector.store {{.*}}, %arg1
// CHECK: } else {
// CHECK: vector.load %arg0
// CHECK-NOT: load
// CHECK: memref.store {{.*}}, %arg1
func.func @remainder(%a: !f, %b: !f) {
  %t = stencil.load %a : !f -> !t
  %u = stencil.apply(%x = %t : !t) -> (!t) {
    %l = stencil.access %x[0] : !t
    %r = stencil.access %x[1] : !t
    %d = arith.subf %r, %l : f64
    stencil.return %d : f64
  }
  stencil.store %u to %b(<[0], [9]>) : !t to !f
  return
}

// -----

// On the CPU a row of columns advances together.
// CHECK-LABEL: @doubling
// CPU-LABEL: @doubling
// CPU: scf.parallel
// CPU: scf.for %{{.*}} = %c1{{.*}} to %c8
// CPU: scf.parallel
// CPU: memref.load
// CPU: memref.store
!g = !stencil.field<[0,4]x[0,4]x[0,8]xf64>
!u = !stencil.temp<?x?x?xf64>

func.func @doubling(%q: !g) {
  %old = stencil.load %q : !g -> !u
  %new = stencil.sweep() state(%s = %old : !u) -> (!u) {
    stencil.levels forward 1 to 8 {
      %below = stencil.access %s[0, 0, -1] : !stencil.field<?x?x?xf64>
      %twice = arith.addf %below, %below : f64
      stencil.write %twice to %s[0, 0, 0] : !stencil.field<?x?x?xf64>
    }
  }
  stencil.store %new to %q(<[0, 0, 1], [4, 4, 8]>) : !u to !g
  return
}
