//! Compile time, and run time on the CPU, of every program in `benchmarks/programs`; and
//! compile time of long programs, by the statement.

mod long;

use std::{fs, path::Path};

use criterion::{BatchSize, BenchmarkId, Criterion, SamplingMode, Throughput};
use halocline::{Program, ReadOptions, Source, Target, geometry::Point};

const DOMAIN: Point = [128, 128, 64];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("benchmarks/programs");
    let paths = fs::read_dir(folder)?.map(|entry| entry.map(|entry| entry.path()));
    let mut paths = paths.collect::<Result<Vec<_>, _>>()?;
    paths.retain(|path| {
        path.extension()
            .is_some_and(|extension| extension == "stencil")
    });
    paths.sort();

    let mut options = ReadOptions::default();
    options.domain = Some(DOMAIN);
    let mut criterion = Criterion::default().sample_size(20).configure_from_args();
    for path in paths {
        let name = path.file_stem().unwrap_or_default().display();
        let source = Source::read(&path)?;
        let compile = || Program::read(&source, &options)?.compile(Target::Cpu);
        criterion.bench_function(&format!("compile/{name}"), |bencher| {
            bencher.iter(|| compile().expect("the program compiles"));
        });

        // A whole run as a caller sees it, with loading the code and repacking the arrays.
        let (executable, case) = (compile()?, Program::read(&source, &options)?.case()?);
        criterion.bench_function(&format!("run/{name}"), |bencher| {
            let run = |case: &mut _| executable.run(case).expect("the program runs");
            bencher.iter_batched_ref(|| case.clone(), run, BatchSize::LargeInput);
        });
    }
    long_programs(&mut criterion, &options);
    criterion.final_summary();
    Ok(())
}

/// Where compile time is linear, a kind of program has the same throughput at each length.
fn long_programs(criterion: &mut Criterion, options: &ReadOptions) {
    let mut group = criterion.benchmark_group("long");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    for (kind, generate) in long::KINDS {
        for statements in [50, 500] {
            let source = Source::new("long.stencil", &generate(statements));
            let compile = || Program::read(&source, options)?.compile(Target::Cpu);
            group.throughput(Throughput::Elements(statements as u64));
            group.bench_function(BenchmarkId::new(kind, statements), |bencher| {
                bencher.iter(|| compile().expect("the program compiles"));
            });
        }
    }
    group.finish();
}
