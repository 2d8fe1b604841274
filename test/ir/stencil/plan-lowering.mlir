// RUN: halocline opt %s --stencil-plan-lowering=target=cuda | FileCheck %s --check-prefix=CUDA
// RUN: halocline opt %s --stencil-plan-lowering=target=cpu | FileCheck %s --check-prefix=CPU

!f = !stencil.field<[0,64]x[0,4]xf64>

// The first kernel divides, branches on data, and ends its rows within a sector. The second does none of these.
// CUDA-LABEL: func.func @defaults
// CUDA: attributes {stencil.divisions = 4 : i64, stencil.sectors = "ragged", stencil.select = 32 : i64}
// CUDA: stencil.apply
// CUDA-NOT: attributes
// CUDA: stencil.return
func.func @defaults(%a: !f, %b: !f) {
  stencil.apply(%x = %a : !f) outs (%b : !f) {
    %v = stencil.access %x[0, 0] : !f
    %w = stencil.access %x[1, 0] : !f
    %less = arith.cmpf olt, %v, %w : f64
    %r = scf.if %less -> f64 {
      %q = arith.divf %v, %w : f64
      scf.yield %q : f64
    } else {
      scf.yield %v : f64
    }
    stencil.return %r : f64
  } to <[0, 0], [63, 4]>
  stencil.apply(%x = %b : !f) outs (%a : !f) {
    %v = stencil.access %x[0, 0] : !f
    stencil.return %v : f64
  } to <[0, 0], [64, 4]>
  return
}

// Pins stay, but a CPU has no use for CUDA's.
// CUDA-LABEL: func.func @pinned
// CUDA: attributes {stencil.divisions = 2 : i64, stencil.sectors = "none", stencil.stream = 1
// CPU-LABEL: func.func @pinned
// CPU: attributes {stencil.stream = 1 : i64, stencil.stream_outputs = 8 : i64}
func.func @pinned(%a: !f, %b: !f) {
  stencil.apply(%x = %a : !f) outs (%b : !f)
      attributes {stencil.divisions = 2, stencil.sectors = "none", stencil.stream = 1} {
    %v = stencil.access %x[0, 0] : !f
    %q = arith.divf %v, %v : f64
    stencil.return %q : f64
  } to <[0, 0], [63, 4]>
  return
}

// Of a caller's arrays, only one is streamed.
// CPU-LABEL: func.func @callers
// CPU: stencil.stream_outputs = 1 : i64
func.func @callers(%a: !f, %b: !f) attributes {stencil.layouts = [{}, {strides = array<i64: 1, 64>}]} {
  stencil.apply(%x = %a : !f) outs (%b : !f) attributes {stencil.stream = 1} {
    %v = stencil.access %x[0, 0] : !f
    stencil.return %v : f64
  } to <[0, 0], [64, 4]>
  return
}
