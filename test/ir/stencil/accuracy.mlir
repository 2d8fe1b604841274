// The passes by which `--check` judges fast mode.

// RUN: halocline opt %s --entry difference --stencil-take-magnitudes | FileCheck %s --check-prefix=PLAIN
// PLAIN: %[[A:.*]] = math.absf %arg0
// PLAIN-NEXT: %[[B:.*]] = math.absf %arg1
// PLAIN-NEXT: %[[SUM:.*]] = arith.addf %[[A]], %[[B]]
// PLAIN-NEXT: return %[[SUM]]

// RUN: halocline opt %s --entry difference --stencil-take-magnitudes=enlarge | FileCheck %s --check-prefix=ENLARGED
// ENLARGED: %[[SUM:.*]] = arith.addf
// ENLARGED: arith.mulf %[[SUM]]

// RUN: not halocline opt %s --entry quotient --stencil-take-magnitudes 2>&1 | FileCheck %s --check-prefix=UNBOUNDED
// UNBOUNDED: error: `--math fast` has no error bound for this `arith.divf`

// RUN: halocline opt %s --entry difference --stencil-add-noise=seed=1 | FileCheck %s --check-prefix=NOISE
// NOISE: %[[A:.*]] = arith.mulf %arg0,
// NOISE: %[[B:.*]] = arith.mulf %arg1,
// NOISE-NEXT: arith.subf %[[A]], %[[B]]
// RUN: not cmp -s <(halocline opt %s --stencil-add-noise=seed=1) <(halocline opt %s --stencil-add-noise=seed=2)

func.func @difference(%a: f64, %b: f64) -> f64 {
  %d = arith.subf %a, %b : f64
  return %d : f64
}

func.func @quotient(%a: f64, %b: f64) -> f64 {
  %d = arith.subf %a, %b : f64
  %q = arith.divf %a, %d : f64
  return %q : f64
}
