// RUN: halocline opt %s --split-input-file --stencil-shape-inference | FileCheck %s
// RUN: halocline opt %s --split-input-file --stencil-shape-inference=extend-storage | FileCheck %s --check-prefix=EXTEND

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// CHECK-LABEL: @chain
// CHECK: stencil.load {{.*}} -> !stencil.temp<[-1,19]xf64>
// CHECK: stencil.apply{{.*}} -> (!stencil.temp<[0,18]xf64>)
// CHECK: stencil.apply{{.*}} -> (!stencil.temp<[0,16]xf64>)
// CHECK: stencil.store {{.*}}(<[0], [16]>)
// EXTEND-LABEL: @chain
// EXTEND: stencil.store {{.*}} to %arg1(<[0], [18]>)
// EXTEND: stencil.store {{.*}} to %arg2(<[0], [16]>)
func.func @chain(%a: !f, %b: !f, %c: !f) {
  %t = stencil.load %a : !f -> !t
  %u = stencil.apply(%x = %t : !t) -> (!t) {
    %l = stencil.access %x[-1] : !t
    %r = stencil.access %x[1] : !t
    %d = arith.subf %r, %l : f64
    stencil.return %d : f64
  }
  %v = stencil.apply(%x = %u : !t) -> (!t) {
    %l = stencil.access %x[0] : !t
    %r = stencil.access %x[2] : !t
    %d = arith.subf %r, %l : f64
    stencil.return %d : f64
  }
  stencil.store %u to %b(<[0], [16]>) : !t to !f
  stencil.store %v to %c(<[0], [16]>) : !t to !f
  return
}

// -----

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// The guard keeps the last point from reading past the field.
// CHECK-LABEL: @guard
// CHECK: stencil.load {{.*}} -> !stencil.temp<[1,20]xf64>
func.func @guard(%a: !f, %b: !f) {
  %t = stencil.load %a : !f -> !t
  %next = stencil.apply(%x = %t : !t) -> (!t) {
    %i = stencil.index 0 <[0]>
    %last = arith.constant 19 : index
    %inside = arith.cmpi slt, %i, %last : index
    %v = scf.if %inside -> (f64) {
      %r = stencil.access %x[1] : !t
      scf.yield %r : f64
    } else {
      %zero = arith.constant 0.0 : f64
      scf.yield %zero : f64
    }
    stencil.return %v : f64
  }
  stencil.store %next to %b(<[0], [20]>) : !t to !f
  return
}

// -----

// Only the first level is read before it is written.
// CHECK-LABEL: @doubling
// CHECK: stencil.load {{.*}} -> !stencil.temp<[0,4]x[0,4]x[0,1]xf64>
// CHECK: stencil.sweep{{.*}} -> (!stencil.temp<[0,4]x[0,4]x[0,8]xf64>)
// CHECK: } to <[0, 0, 1], [4, 4, 8]>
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
