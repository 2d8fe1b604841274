// The passes that fit a program to one use of it.

// RUN: halocline opt %s --stencil-select-entry=name=other | FileCheck %s --check-prefix=ENTRY --implicit-check-not=@step
// ENTRY: func.func @other
// RUN: not halocline opt %s --stencil-select-entry=name=none 2>&1 | FileCheck %s --check-prefix=NO-ENTRY
// NO-ENTRY: error: there is no function `none`
// RUN: not halocline opt %s --stencil-select-entry 2>&1 | FileCheck %s --check-prefix=NO-NAME
// NO-NAME: error: `stencil-select-entry` needs the option `name`

// RUN: halocline opt %s --entry step | FileCheck %s --check-prefix=FLAGGED
// FLAGGED: fastmath<fast>
// RUN: halocline opt %s --entry step --stencil-strip-flags | FileCheck %s --check-prefix=FLAGS --implicit-check-not=fastmath
// FLAGS: arith.addf

// Reading runs this pass too, and a second run changes nothing.
// RUN: halocline opt %s --stencil-expand-math | FileCheck %s --check-prefix=MATH
// MATH-LABEL: @step
// MATH: stencil.math "exp"
// MATH-LABEL: @other
// MATH: math.exp

// RUN: halocline opt %s --stencil-set-precision=type=f32 | FileCheck %s --check-prefix=PRECISION --implicit-check-not=f64
// PRECISION: @step(%arg0: !stencil.field<[-1,9]x[0,4]xf32>
// RUN: not halocline opt %s --stencil-set-precision=type=i32 2>&1 | FileCheck %s --check-prefix=NO-PRECISION
// NO-PRECISION: needs f32 or f64, not `i32`

// RUN: halocline opt %s --stencil-set-domain=size=20,6,1 | FileCheck %s --check-prefix=DOMAIN
// DOMAIN: @step(%arg0: !stencil.field<[-1,21]x[0,6]xf64>
// DOMAIN: to %arg1(<[-1, 0], [20, 6]>)
// RUN: not halocline opt %s --stencil-set-domain=size=20,0,1 2>&1 | FileCheck %s --check-prefix=NO-DOMAIN
// NO-DOMAIN: needs three numbers from 1 to

// RUN: halocline opt %s --entry step --stencil-pin-domain=size=8,4,1 | FileCheck %s --check-prefix=PINNED
// PINNED: attributes {stencil.domain = array<i64: 8, 4, 1>}

// RUN: halocline opt %s --entry step --stencil-resize-fields=bounds=-3..12,0..5 | FileCheck %s --check-prefix=RESIZED
// RESIZED: @step(%arg0: !stencil.field<[-3,12]x[0,5]xf64>, %arg1: !stencil.field<[-1,9]x[0,4]xf64>
// RUN: not halocline opt %s --entry step --stencil-resize-fields=bounds=3..3 2>&1 | FileCheck %s --check-prefix=EMPTY
// EMPTY: the bounds 3..3,0..1,0..1 leave nothing of `arg0`

// RUN: halocline opt %s --entry step --stencil-alias-arguments=alias=1,0 | FileCheck %s --check-prefix=ALIAS
// ALIAS: stencil.load %arg0
// ALIAS: stencil.store %{{.*}} to %arg0
// RUN: not halocline opt %s --entry step --stencil-alias-arguments=alias=1,7 2>&1 | FileCheck %s --check-prefix=NO-ALIAS
// NO-ALIAS: needs the positions of two arguments, not `1,7`

// RUN: halocline opt %s --entry step '--stencil-set-layouts=layout=4,1@8 layout=1,10 layout=any' > %t
// RUN: halocline opt %s --entry step '--stencil-set-layouts=layout=4,1@8 layout=1,10 layout=any' | FileCheck %s --check-prefix=LAYOUTS
// LAYOUTS: stencil.layouts = [{phase = 8 : i64, strides = array<i64: 4, 1>}, {strides = array<i64: 1, 10>}, {}]
// RUN: halocline opt %t --stencil-set-layouts | FileCheck %s --check-prefix=FLAGGED --implicit-check-not=stencil.layouts

// RUN: halocline opt %s --entry step '--stencil-attach-schedule=stage=arg1 pin=tile=2,2,1 pin=prefetch=1' --stencil-pin-stages \
// RUN:   | FileCheck %s --check-prefix=SCHEDULE
// SCHEDULE: stencil.name = "arg1", stencil.prefetch = 1 : i64, stencil.tile = array<i64: 2, 2, 1>
// RUN: not halocline opt %s '--stencil-attach-schedule=stage=arg1 pin=tile=2' 2>&1 | FileCheck %s --check-prefix=NO-PIN
// NO-PIN: needs a key of a schedule, and a value for it, not `tile=2`

// RUN: halocline opt %s --stencil-state-format | FileCheck %s --check-prefix=FORMAT
// FORMAT: module attributes {stencil.format = 1 : i64}

// The subdomain at the lower edge has the halo there, and the field that lacks the cut axis.
// RUN: halocline opt %s --entry step --stencil-restrict-to-subdomain=bounds=0..3,0..4 | FileCheck %s --check-prefix=FIRST
// FIRST: stencil.domain = array<i64: 8, 4, 1>
// FIRST: to %arg1(<[-1, 0], [3, 4]>)
// FIRST: to %arg2(<[0], [4]>)
// RUN: halocline opt %s --entry step --stencil-restrict-to-subdomain=bounds=3..8,0..4 | FileCheck %s --check-prefix=SECOND
// SECOND: to %arg1(<[3, 0], [8, 4]>)
// SECOND-NEXT: return
// RUN: halocline opt %s --entry step '--stencil-restrict-to-subdomain=bounds=3..8,0..4 distributed' | FileCheck %s --check-prefix=RANK
// RANK: to %arg1(<[3, 0], [8, 4]>)
// RANK: to %arg2(<[0], [4]>)

// RUN: halocline opt %s --entry unset --stencil-drop-undefined-inits | FileCheck %s --check-prefix=INITS --implicit-check-not=stencil.combine
// INITS: stencil.sweep() state(%{{[a-z0-9]+}}) ->

!f = !stencil.field<[-1,9]x[0,4]xf64>
!t = !stencil.temp<?x?xf64>
!row = !stencil.field<[0,4]xf64, axes = j>
!r = !stencil.temp<?xf64, axes = j>
!column = !stencil.temp<?x?x?xf64>

func.func @step(%a: !f, %b: !f, %c: !row) {
  %old = stencil.load %a : !f -> !t
  %new = stencil.apply(%u = %old : !t) -> (!t) {
    %x = stencil.access %u[1, 0] : !t
    %y = math.exp %x : f64
    %sum = arith.addf %x, %y fastmath<fast> : f64
    stencil.return %sum : f64
  }
  %ones = stencil.apply() -> (!r) {
    %one = arith.constant 1.0 : f64
    stencil.return %one : f64
  }
  stencil.store %new to %b(<[-1, 0], [8, 4]>) : !t to !f
  stencil.store %ones to %c(<[0], [4]>) : !r to !row
  return
}

func.func @other(%x: f64) {
  %y = math.exp %x : f64
  return
}

func.func @unset(%q: !stencil.field<[0,2]x[0,2]x[0,4]xf64>) {
  %zeros = stencil.apply() -> (!column) {
    %zero = arith.constant 0.0 : f64
    stencil.return %zero : f64
  }
  %none = stencil.combine 2 at -2147483647 lower = () upper = () lowerext = %zeros : !column : !column
  %new = stencil.sweep() state(%s = %none : !column) -> (!column) {
    stencil.levels forward 0 to 4 {
      %one = arith.constant 1.0 : f64
      stencil.write %one to %s[0, 0, 0] : !stencil.field<?x?x?xf64>
    }
  }
  stencil.store %new to %q(<[0, 0, 0], [2, 2, 4]>) : !column to !stencil.field<[0,2]x[0,2]x[0,4]xf64>
  return
}
