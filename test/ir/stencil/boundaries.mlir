// `stencil.boundary`, and the passes on it.

// RUN: halocline run %s --entry ring --check --target cpu --steps 5 --temporal-blocking 2
// RUN: halocline run %s --entry walls --check --target cpu
// RUN: halocline run %s --entry walls --check --target cpu --pass-pipeline stencil-fold-boundaries
// RUN: halocline run %s --entry walls --check --target cpu --domain 3x2x1

// RUN: halocline opt %s --entry ring --stencil-shape-inference | FileCheck %s --check-prefix=SHAPES
// SHAPES: module attributes {stencil.format = 2 : i64}
// SHAPES: stencil.boundary %{{.*}} size [64] lower ["periodic"] upper ["periodic"] : !stencil.temp<[0,64]xf64> -> !stencil.temp<[-1,63]xf64>

// RUN: halocline opt %s --entry ring --stencil-lower-boundaries | FileCheck %s --check-prefix=LOWER --implicit-check-not=stencil.format
// LOWER-NOT: stencil.boundary
// LOWER: %[[I:.*]] = arith.remui
// LOWER-NEXT: stencil.dyn_access %{{.*}}[%[[I]]] in <[0]> : <[63]> absolute [0]

// A pass that does not know boundaries never meets one, and neither does a reader of `--emit stencil`.
// RUN: halocline opt %s --entry ring --stencil-inlining | FileCheck %s --check-prefix=LOWER
// RUN: halocline compile %s --entry ring --emit stencil --target interp | FileCheck %s --check-prefix=FORMAT --implicit-check-not=stencil.boundary
// FORMAT: stencil.format = 1

// RUN: halocline opt %s --entry ring --stencil-lower-boundaries --stencil-raise-boundaries --stencil-shape-inference \
// RUN:   | FileCheck %s --check-prefix=SHAPES
// RUN: halocline opt %s --entry ring --stencil-lower-boundaries | halocline opt --stencil-shape-inference \
// RUN:   | FileCheck %s --check-prefix=SHAPES

// RUN: halocline opt %s --entry ring --stencil-hoist-wraps | FileCheck %s --check-prefix=HOIST
// HOIST: %[[OLD:.*]] = stencil.load
// HOIST-NEXT: stencil.boundary %[[OLD]]
// HOIST-NOT: stencil.boundary

// RUN: halocline opt %s --entry ring --stencil-read-halos | FileCheck %s --check-prefix=HALOS
// HALOS: %[[SQUARES:.*]] = stencil.apply
// HALOS-NOT: {{stencil.boundary|dyn_access}}
// HALOS: stencil.apply(%{{.*}} = %[[SQUARES]]

// RUN: halocline opt %s --entry walls --stencil-fold-boundaries --canonicalize | FileCheck %s --check-prefix=FOLD --implicit-check-not=stencil.boundary
// FOLD: scf.if
// FOLD-NEXT: stencil.access %{{.*}}[1, 0]
// FOLD: stencil.access %{{.*}}[-2, 0]

!f = !stencil.field<[0,64]xf64>
!t = !stencil.temp<?xf64>
!plane = !stencil.field<[0,8]x[0,4]xf64>
!p = !stencil.temp<?x?xf64>

func.func @ring(%u: !f) {
  %old = stencil.load %u : !f -> !t
  %squares = stencil.apply(%a = %old : !t) -> (!t) {
    %x = stencil.access %a[0] : !t
    %square = arith.mulf %x, %x : f64
    stencil.return %square : f64
  }
  %ring = stencil.boundary %squares size [64] lower ["periodic"] upper ["periodic"] : !t -> !t
  %new = stencil.apply(%a = %ring : !t) -> (!t) {
    %west = stencil.access %a[-1] : !t
    stencil.return %west : f64
  }
  stencil.store %new to %u(<[0], [64]>) : !t to !f
  return
}

func.func @walls(%u: !plane, %v: !plane) {
  %old = stencil.load %u : !plane -> !p
  %walled = stencil.boundary %old size [8, 4] lower ["zero_gradient", "nearest"] upper ["nearest", "zero_gradient"] : !p -> !p
  %new = stencil.apply(%a = %walled : !p) -> (!p) {
    %west = stencil.access %a[-2, 0] : !p
    %far = stencil.access %a[2, 7] : !p
    %sum = arith.addf %west, %far : f64
    stencil.return %sum : f64
  }
  stencil.store %new to %v(<[0, 0], [8, 4]>) : !p to !plane
  return
}
