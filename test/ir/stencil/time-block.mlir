// The passes that make a time block.

// RUN: halocline opt %s --stencil-repeat=steps=5 | FileCheck %s --check-prefix=REPEAT
// REPEAT: %[[END:.*]] = arith.constant 5 : index
// REPEAT: scf.for %{{.*}} to %[[END]]
// REPEAT-NEXT: stencil.load

// RUN: halocline opt %s --stencil-repeat=steps=5 --stencil-set-steps=steps=9 | FileCheck %s --check-prefix=STEPS
// STEPS: %[[END:.*]] = arith.constant 9 : index
// STEPS: scf.for %{{.*}} to %[[END]]
// RUN: not halocline opt %s --stencil-set-steps=steps=9 2>&1 | FileCheck %s --check-prefix=NO-LOOP
// NO-LOOP: error: this function has no time loop

// RUN: not halocline opt %s --stencil-repeat=steps=5 '--stencil-restrict-to-subdomain=bounds=0..4 distributed' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=UNCUT
// UNCUT: error: this `scf.for` cannot be restricted to a subdomain

// RUN: halocline opt %s --stencil-drop-stores=argument=0 | FileCheck %s --check-prefix=DROP
// DROP: %[[OLD:.*]] = stencil.load %arg0
// DROP-NEXT: stencil.store %[[OLD]] to %arg1
// DROP-NEXT: return

// RUN: halocline opt %s --stencil-speculate-reads | FileCheck %s --check-prefix=SPECULATE
// SPECULATE: %[[WEST:.*]] = stencil.access %{{.*}}[-1]
// SPECULATE-NEXT: scf.if
// SPECULATE-NEXT: scf.yield %[[WEST]]

// RUN: halocline opt %s --stencil-double-buffer=argument=0 | FileCheck %s --check-prefix=DOUBLE
// DOUBLE: %arg2: !stencil.field<[0,8]xf64> {stencil.name = "new u"})
// DOUBLE: stencil.load %arg0
// DOUBLE: stencil.store %{{.*}} to %arg2
// RUN: not halocline opt %s --stencil-double-buffer=argument=2 2>&1 | FileCheck %s --check-prefix=NO-FIELD
// NO-FIELD: error: argument 2 is no field

!f = !stencil.field<[0,8]xf64>
!t = !stencil.temp<?xf64>

func.func @step(%u: !f {stencil.name = "u"}, %before: !f) {
  %old = stencil.load %u : !f -> !t
  %new = stencil.apply(%a = %old : !t) -> (!t) {
    %i = stencil.index 0 <[0]>
    %zero = arith.constant 0 : index
    %inside = arith.cmpi sgt, %i, %zero : index
    %here = stencil.access %a[0] : !t
    %x = scf.if %inside -> (f64) {
      %west = stencil.access %a[-1] : !t
      scf.yield %west : f64
    } else {
      scf.yield %here : f64
    }
    stencil.return %x : f64
  }
  stencil.store %old to %before(<[0], [8]>) : !t to !f
  stencil.store %new to %u(<[0], [8]>) : !t to !f
  return
}
