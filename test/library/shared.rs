//! `libhalocline.so`.

use super::{Workshop, bits::check_example};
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
    let printed = workshop.run(&format!("fc {MODULE} shared.f90 {C}; ./a.out"));
    for phrase in [
        "cannot read none.stencil",
        " -10 -12 -14 -16 -18 -20 -22 -24\n",
        "`a` has 12 points along i",
        "`b` has no shape; in Fortran, an array must be contiguous",
    ] {
        assert!(printed.contains(phrase), "no `{phrase}` in\n{printed}");
    }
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
