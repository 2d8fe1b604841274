//! `libhalocline.so`.

use super::{SMALL_STACKS, Workshop, bits::check_example};
use crate::support::{binary, has_gpu, skip};

const C: &str = "-I $ROOT/capi/include -L $BUILD -Wl,-rpath,$BUILD -lhalocline";
const MODULE: &str = "-std=f2018 $ROOT/capi/include/halocline.f90";

fn workshop(tools: &[&str]) -> Option<Workshop> {
    if !binary().with_file_name("libhalocline.so").exists() {
        skip("a test of libhalocline.so", "only `cargo build` builds it");
        return None;
    }
    Workshop::with(tools)
}

#[test]
fn the_examples_of_any_size() {
    let Some(workshop) = workshop(&["gcc", "gfortran"]) else {
        return;
    };
    for build in [
        "cc examples/library/any_size.c".to_owned(),
        format!("fc {MODULE} examples/library/any_size.f90"),
    ] {
        let script = format!("{build} {C}; ./a.out examples/diffusion.stencil 45 23 7");
        check_example(&workshop, [45, 23, 7], &script);
    }
}

#[test]
fn calls_from_c_are_checked_and_their_plans_are_cached() {
    let Some(workshop) = workshop(&["gcc"]) else {
        return;
    };
    workshop.run(&format!(
        "cc shared.c {C}
        export HALOCLINE_CACHE=$PWD/cache
        ./a.out; ls -i cache/plans > first; ./a.out; ls -i cache/plans > second
        test -s first; diff first second"
    ));
}

#[test]
fn calls_from_fortran_are_checked() {
    let Some(workshop) = workshop(&["gfortran"]) else {
        return;
    };
    for kinds in ["", "-fdefault-integer-8"] {
        let printed = workshop.run(&format!("fc {kinds} {MODULE} shared.f90 {C}; ./a.out"));
        for phrase in [
            "cannot read none.stencil",
            " -10 -12 -14 -16 -18 -20 -22 -24\n",
            "`a` has 12 points along i",
            "`factor` has the unknown type 0",
        ] {
            assert!(printed.contains(phrase), "no `{phrase}` in\n{printed}");
        }
    }
}

/// The optimiser must also see that a launch writes to the arrays.
#[test]
fn fortran_never_passes_a_copy_of_an_array() {
    let Some(workshop) = workshop(&["gfortran"]) else {
        return;
    };
    for level in ["-O0", "-O2 -fcheck=no-all"] {
        workshop.run(&format!("fc {level} {MODULE} sections.f90 {C}; ./a.out"));
    }
    for copy in ["2 * u", "no_target"] {
        let script = format!(
            "sed 's/! REFUSED/call launch(halocline_array({copy}), halocline_array(r))/' \
                sections.f90 > copy.f90
            fc -fsyntax-only copy.f90"
        );
        let ended = workshop.attempt(&script);
        assert!(ended.stderr.contains("no specific function"), "{ended:?}");
    }
}

#[test]
fn a_program_records_the_version_of_the_abi() {
    let Some(workshop) = workshop(&["gcc", "readelf"]) else {
        return;
    };
    let needs = workshop.run(&format!("cc shared.c {C}; readelf --dynamic a.out"));
    assert!(needs.contains("[libhalocline.so.1]"), "{needs}");
}

#[test]
fn a_sweep_runs_from_a_small_stack() {
    let Some(workshop) = workshop(&["gcc"]) else {
        return;
    };
    workshop.run(&format!("cc stack.c {C}; {SMALL_STACKS} ./a.out"));
}

#[test]
fn both_libraries_count_threads_alike() {
    let Some(workshop) = workshop(&["gcc"]) else {
        return;
    };
    let printed = workshop.run(&format!(
        "library examples/tridiagonal.stencil --target cpu --domain 256x8x80 -o lib
        cc stack.c {C} -o any; cc -DFIXED stack.c -I lib -L lib -ltridiagonal -o fixed
        core=$(awk '/Cpus_allowed_list/ {{ print $2 + 0 }}' /proc/self/status)
        for pair in 3x:1 0:1,4 :64; do
            export RAYON_NUM_THREADS=${{pair%:*}} OMP_NUM_THREADS=${{pair#*:}}
            echo $(taskset -c $core ./fixed) $(taskset -c $core ./any)
        done"
    ));
    // In the library of fixed sizes, the caller is one of those that work.
    assert_eq!(printed, "2 3\n0 0\n0 0\n");
}

#[test]
fn a_missing_driver_is_an_error() {
    let Some(workshop) = workshop(&["gcc"]).filter(|_| !has_gpu()) else {
        return;
    };
    let ended = workshop.attempt(&format!(
        "sed 's/--target cpu/--target cuda/' examples/library/any_size.c > main.c
        cc main.c {C}; ./a.out examples/diffusion.stencil 8 8 8"
    ));
    assert!(
        ended.status == Some(1) && ended.stderr.contains("CUDA driver"),
        "{ended:?}"
    );
}

#[test]
fn ten_thousand_launches_leak_nothing() {
    let Some(workshop) = workshop(&["gcc", "valgrind"]) else {
        return;
    };
    workshop.run(&format!(
        "cc shared.c {C}
        valgrind --leak-check=full --errors-for-leak-kinds=definite,indirect --undef-value-errors=no \
            --error-exitcode=1 ./a.out 10000"
    ));
}
