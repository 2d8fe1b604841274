//! Criterion benchmarks. They measure the compile time and the kernel time of every program in
//! `benchmarks/programs`, on the CPU and on a GPU if there is one, and the compile time per
//! statement of long generated programs.

mod long;

use std::{cell::LazyCell, fs, path::Path, time::Duration};

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use halocline::{Case, Diagnostic, Program, ReadOptions, Source, Target, geometry::Point};

const CPU_DOMAIN: Point = [128, 128, 64];
const GPU_DOMAIN: Point = [512, 512, 80];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("benchmarks/programs");
    let paths = fs::read_dir(folder)?.map(|entry| entry.map(|entry| entry.path()));
    let mut paths = paths.collect::<Result<Vec<_>, _>>()?;
    paths.retain(|path| {
        path.extension()
            .is_some_and(|extension| extension == "stencil")
    });
    paths.sort();

    let mut criterion = Criterion::default().configure_from_args();
    for path in paths {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let source = Source::read(&path)?;
        for (target, domain) in [(Target::Cpu, CPU_DOMAIN), (Target::Cuda, GPU_DOMAIN)] {
            match benchmark(&mut criterion, &name, &source, target, &on(domain)) {
                Err(error) if target == Target::Cuda => {
                    eprintln!("SKIPPED cuda/{name}: {}", error.message)
                }
                outcome => outcome?,
            }
        }
    }
    long_programs(&mut criterion, &on(CPU_DOMAIN));
    criterion.final_summary();
    Ok(())
}

fn on(domain: Point) -> ReadOptions {
    let mut options = ReadOptions::default();
    options.domain = Some(domain);
    options
}

fn benchmark(
    criterion: &mut Criterion,
    name: &str,
    source: &Source,
    target: Target,
    options: &ReadOptions,
) -> Result<(), Diagnostic> {
    let program = Program::read(source, options)?;
    let (executable, bytes) = (program.compile_afresh(target)?, program.compulsory_bytes()?);
    let mut group = criterion.benchmark_group(target.to_string());
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    group.bench_function(BenchmarkId::new("compile", name), |bencher| {
        let compile = || Program::read(source, options)?.compile_afresh(target);
        bencher.iter(|| compile().expect("the program compiles"));
    });

    // `Executable::time` measures as `halocline bench` does: only the kernels, from cold caches.
    // Its result is already the median of many runs, so it is measured once and multiplied by the
    // number of iterations that criterion asks for.
    let inputs = LazyCell::new(|| program.case().expect("the inputs fit in memory"));
    group.throughput(Throughput::BytesDecimal(bytes));
    group.bench_function(BenchmarkId::new("kernels", name), |bencher| {
        bencher.iter_custom(|runs| {
            let seconds = executable.time(&mut Case::clone(&inputs));
            Duration::from_secs_f64(seconds.expect("the program runs") * runs as f64)
        });
    });
    group.finish();
    Ok(())
}

/// Times the compilation of each generated program at 50 and at 500 statements. If compile time is
/// linear in length, both have the same throughput in statements per second.
fn long_programs(criterion: &mut Criterion, options: &ReadOptions) {
    let mut group = criterion.benchmark_group("long");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    for (kind, generate) in long::GENERATORS {
        for statements in [50, 500] {
            let source = Source::new("long.stencil", &generate(statements));
            let compile = || Program::read(&source, options)?.compile_afresh(Target::Cpu);
            group.throughput(Throughput::Elements(statements as u64));
            group.bench_function(BenchmarkId::new(kind, statements), |bencher| {
                bencher.iter(|| compile().expect("the program compiles"));
            });
        }
    }
    group.finish();
}
