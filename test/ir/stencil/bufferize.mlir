// RUN: halocline opt %s --split-input-file --stencil-shape-inference --stencil-bufferize | FileCheck %s
// RUN: not halocline opt %s --split-input-file --stencil-bufferize 2>&1 | FileCheck %s --check-prefix=EARLY

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// EARLY: run `stencil-shape-inference` first

// Each point reads only itself, so the update is in place.
// CHECK-LABEL: @in_place
// CHECK-NEXT: stencil.apply(%{{.*}} = %arg0 : {{.*}}) outs (%arg0
// CHECK-NOT: stencil.apply
func.func @in_place(%a: !f) {
  %t = stencil.load %a : !f -> !t
  %u = stencil.apply(%x = %t : !t) -> (!t) {
    %l = stencil.access %x[0] : !t
    %r = stencil.access %x[0] : !t
    %d = arith.mulf %r, %l : f64
    stencil.return %d : f64
  }
  stencil.store %u to %a(<[0], [16]>) : !t to !f
  return
}

// -----

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// CHECK-LABEL: @neighbours
// CHECK-NEXT: %[[SCRATCH:.*]] = stencil.alloc scratch : !stencil.field<[0,16]xf64>
// CHECK-NEXT: stencil.apply(%{{.*}} = %arg0 : {{.*}}) outs (%[[SCRATCH]]
// CHECK: stencil.apply(%{{.*}} = %[[SCRATCH]] : {{.*}}) outs (%arg0
func.func @neighbours(%a: !f) {
  %t = stencil.load %a : !f -> !t
  %u = stencil.apply(%x = %t : !t) -> (!t) {
    %l = stencil.access %x[-1] : !t
    %r = stencil.access %x[1] : !t
    %d = arith.subf %r, %l : f64
    stencil.return %d : f64
  }
  stencil.store %u to %a(<[0], [16]>) : !t to !f
  return
}

// -----

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// CHECK-LABEL: @read_after_store
// CHECK-NEXT: %[[SNAPSHOT:.*]] = stencil.alloc scratch : !stencil.field<[-1,17]xf64>
// CHECK-NEXT: stencil.apply(%{{.*}} = %arg0 : {{.*}}) outs (%[[SNAPSHOT]]
// CHECK: stencil.apply() outs (%arg0
// CHECK: stencil.apply(%{{.*}} = %[[SNAPSHOT]] : {{.*}}) outs (%arg1
func.func @read_after_store(%a: !f, %b: !f) {
  %t = stencil.load %a : !f -> !t
  %one = stencil.apply() -> (!t) {
    %c = arith.constant 1.0 : f64
    stencil.return %c : f64
  }
  stencil.store %one to %a(<[0], [16]>) : !t to !f
  %u = stencil.apply(%x = %t : !t) -> (!t) {
    %l = stencil.access %x[-1] : !t
    %r = stencil.access %x[1] : !t
    %d = arith.subf %r, %l : f64
    stencil.return %d : f64
  }
  stencil.store %u to %b(<[0], [16]>) : !t to !f
  return
}

// -----

!f = !stencil.field<[-4,20]xf64>
!t = !stencil.temp<?xf64>

// The old values on the upper side are where they belong already.
// CHECK-LABEL: @partial_update
// CHECK-NEXT: stencil.apply() outs (%arg0
// CHECK: } to <[0], [3]>
// CHECK-NEXT: return
func.func @partial_update(%a: !f) {
  %t = stencil.load %a : !f -> !t
  %one = stencil.apply() -> (!t) {
    %c = arith.constant 1.0 : f64
    stencil.return %c : f64
  }
  %c = stencil.combine 0 at 3 lower = (%one : !t) upper = (%t : !t) : !t
  stencil.store %c to %a(<[0], [16]>) : !t to !f
  return
}

// -----

// CHECK-LABEL: @doubling
// CHECK-NEXT: stencil.sweep() outs (%{{.*}} = %arg0
// CHECK-NOT: stencil.apply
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
