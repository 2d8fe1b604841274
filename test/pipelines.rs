//! Any legal pipeline gives the same bits, and an illegal one names what is missing.

use std::fs;

use halocline::ir::Module;
use itertools::Itertools;
use rayon::prelude::*;

use crate::support::{files, halocline, targets};

const LEGAL: [&str; 11] = [
    "cse",
    "stencil-optimize{target=cuda tile=2,2,1 march=1,2,1 prefetch=2}",
    "stencil-optimize{target=cuda tile=4,1,1 march=1,1,5 prefetch=3 dense}",
    "stencil-storage-materialization,stencil-inlining",
    "stencil-inlining,stencil-unrolling{unroll-factor=3,2,2},cse,canonicalize",
    "stencil-unrolling{unroll-factor=4 unroll-index=2},stencil-inlining,stencil-peel-odd-iterations",
    "stencil-shape-overlap,stencil-domain-split,stencil-combine-to-ifelse,stencil-inlining",
    "builtin.module(func.func(canonicalize,cse),stencil-optimize{target=cuda order=2,0,1})",
    "stencil-bufferize,canonicalize",
    "convert-stencil-to-std,canonicalize,loop-invariant-code-motion",
    "stencil-inlining,cse,canonicalize,stencil-shape-inference,convert-stencil-to-std,cse,\
     parallel-loop-tiling{parallel-loop-tile-sizes=8,2,1},canonicalize",
];

/// Programs with too many regions for `stencil-domain-split`, which copies the producers for each
/// region and gives up beyond 10,000 copies.
const MANY_REGIONS: [&str; 3] = ["column_physics", "corners", "guarded_corners"];

/// The passes with which the Open Earth Compiler maps parallel loops to a GPU.
const UPSTREAM_MAPPING: &str = "test-gpu-greedy-parallel-loop-mapping,convert-parallel-loops-to-gpu,\
    canonicalize,lower-affine,convert-scf-to-std";

#[test]
fn legal_pipelines_keep_every_bit() {
    let programs = files("benchmarks/programs", "stencil");
    let mapped = format!("{},{UPSTREAM_MAPPING}", LEGAL[10]);
    let mut runs = Vec::new();
    for target in targets().into_iter().filter(|&target| target != "interp") {
        let pipelines = LEGAL
            .into_iter()
            .chain((target == "cuda").then_some(&*mapped));
        runs.extend(
            pipelines
                .cartesian_product(&programs)
                .map(|(pipeline, path)| (target, pipeline, path)),
        );
    }
    runs.par_iter().for_each(|(target, pipeline, path)| {
        let flags = [
            "--target",
            target,
            "--domain",
            "19x11x13",
            "--pass-pipeline",
            pipeline,
        ];
        let command = ["run", path.to_str().unwrap(), "--check"];
        let finished = halocline(&[&command, &flags[..]].concat(), "");
        let name = path.file_stem().unwrap().to_str().unwrap();
        if pipeline.contains("stencil-domain-split") && MANY_REGIONS.contains(&name) {
            finished.refusal(1, &["more than 10000 copies"]);
        } else {
            finished.success();
        }
    });
}

#[test]
fn illegal_orders_name_the_missing_pass() {
    let cases = [
        ("convert-stencil-to-loops", "stencil-bufferize"),
        ("convert-loops-to-cpu", "convert-stencil-to-std"),
        ("stencil-kernel-to-cubin", "--emit ptx"),
        ("stencil-inlinig", "stencil-inlining"),
    ];
    for (pipeline, advice) in cases {
        let finished = halocline(
            &["run", "examples/average.mlir", "--pass-pipeline", pipeline],
            "",
        );
        assert_ne!(finished.status, Some(0));
        assert!(finished.stderr.contains(advice), "{}", finished.stderr);
    }
    halocline(
        &["opt", "examples/average.mlir", "--convert-stencil-to-std"],
        "",
    )
    .refusal(1, &["stencil-shape-inference"]);
}

/// A chain of twelve five-point stencils has 5^12 access paths, but only 1,156 distinct pairs of
/// stencil and offset. Inlining must compute each pair once, or its cost would be exponential.
#[test]
fn inlining_follows_values_and_not_paths() {
    let step = |n| {
        format!(
            "t{} = t{n} + t{n}[i+1] + t{n}[i-1] + t{n}[j+1] + t{n}[j-1]\n",
            n + 1
        )
    };
    let steps: String = (0..12).map(step).collect();
    let program = format!("stencil chain(in t0, out t12) {{\n{steps}}}\n");
    let inlined = halocline(&["opt", "-", "--stencil-inlining"], &program).success();
    assert_eq!(inlined.matches("stencil.apply").count(), 1);
    let points_within = |radius: usize| 2 * radius * (radius + 1) + 1;
    let evaluations: usize = (0..12).map(points_within).sum();
    assert_eq!(inlined.matches("arith.addf").count(), 4 * evaluations);
}

#[test]
fn a_rewrite_cannot_leave_anything_dangling() {
    let mut module = Module::parse(&fs::read_to_string("examples/average.mlir").unwrap()).unwrap();
    let before = module.to_string();
    for (name, complaint) in [
        ("builtin.module", "the module itself"),
        ("stencil.load", "`stencil.apply` uses"),
    ] {
        let outcome = module.edit(|root, rewriter| {
            let all = [root].into_iter().chain(root.descendants());
            all.filter(|op| op.is(name))
                .for_each(|op| rewriter.erase(op));
            Ok(())
        });
        assert!(outcome.unwrap_err().message.contains(complaint));
        assert_eq!(module.to_string(), before);
    }
}
