//! The front end for Fortran on the command line: case folders, refusals and `explain`. The subset
//! itself is compared with gfortran in `library/wrapper.rs`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use crate::support::{Field, Finished, binary, finish, halocline, skip, targets};

/// A folder that holds `files`, and in which commands run.
struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for (name, text) in files {
            let path = folder.0.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        folder
    }

    fn run(&self, arguments: &str) -> Finished {
        finish(
            Command::new(binary())
                .args(arguments.split(' '))
                .current_dir(&self.0),
            "",
        )
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }
}

/// A subroutine with arrays too large to unroll, whose statements begin on line 6.
fn subroutine(statements: &str) -> String {
    format!(
        "subroutine s(n, a, b, idx, r)
implicit none
integer :: n, idx(n, n), i, j
real(8) :: a(0:n+1, 0:n+1), b(0:n+1, 0:n+1), r, t

{}
end subroutine
",
        statements.replace("; ", "\n")
    )
}

fn attempt(statements: &str, flags: &str) -> Finished {
    Folder::with(&[("s.f90", &subroutine(statements))])
        .run(&format!("run s.f90 --set n=40 --target cpu --check{flags}"))
}

#[test]
fn a_case_holds_arrays_as_declared_and_scalars_by_name() {
    let source = "subroutine Settle(nk, ni, cst, Q, wet)
        use grid
        type(constants) :: cst
        real(8), intent(inout) :: q(2, 0:nk, ni)
        logical, intent(out) :: wet(ni)
        do i = 1, ni
          do k = 1, nk
            q(:, k, i) = q(:, k - 1, i) * cst%rate + dz(k - 1) + shift
          end do
          wet(i) = q(2, nk, i) > 1000
        end do
        end";
    let module = "module grid
        real(8), allocatable :: dz(:)
        real(8) :: shift = 1
        type constants
          real(8) :: rate
        end type
        contains
        subroutine start(n)
          allocate(dz(0:n))
        end subroutine
        end module";
    let scalars = r#"{"nk": 19, "cst": {"rate": 1.0}}"#;
    let folder = Folder::with(&[
        ("settle.f90", source),
        ("modules/any_name.F90", module),
        ("case/scalars.json", scalars),
    ]);
    let start = |n: usize, i: usize| (100 * i + n) as f64;
    Field::from_fn([2, 20, 30], |[n, _, i]| start(n, i)).write(&folder.path("case/q.npy"));
    Field::from_fn([20], |[k]| k as f64).write(&folder.path("case/dz.npy"));
    for target in targets() {
        folder
            .run(&format!(
                "run settle.f90 -I modules --inputs case --outputs {target} --target {target}"
            ))
            .success();
        let expected = Field::from_fn([2, 20, 30], |[n, k, i]| {
            start(n, i) + (k * (k + 1) / 2) as f64
        });
        Field::read(&folder.path(target).join("q.npy")).assert_same(&expected, target);
        Field::read(&folder.path(target).join("wet.npy"))
            .assert_same(&Field::from_fn([30], |[i]| i > 8), target);
    }
    let refused = |flags: &str| folder.run(&format!("run settle.f90 --inputs case{flags}"));
    refused("").refusal(1, &["the source of `grid` is not given", "-I FOLDER"]);
    refused(" -I modules --set ni=31").refusal(1, &["(2, 20, 31)", "(2, 20, 30)"]);
    refused(" -I modules --set lbound(dz,1)=1").refusal(1, &["`dz` reaches 0", "settle.f90:8"]);
}

#[test]
fn what_cannot_be_proved_is_refused_at_its_line() {
    let refusals: [(&str, &[&str]); 14] = [
        (
            "do j = 1, n; do i = 1, n; a(i, j) = a(i - 1, j) + a(i, j - 1); end do; end do",
            &["carries a dependence through `a`", "s.f90:8"],
        ),
        (
            "do j = 1, n; do i = 1, n; r = r + a(i, j); end do; end do",
            &["carries a value of `r`", "--exact-sums"],
        ),
        (
            "do j = 1, n; do i = 1, n; if (a(i, j) > 0) t = a(i, j); b(i, j) = t; end do; end do",
            &["carries a value of `t`", "s.f90:9"],
        ),
        (
            "do j = 1, n; do i = 1, n; a(idx(i, j), idx(j, i)) = 1; end do; end do",
            &["`a`", "s.f90:8"],
        ),
        (
            "do i = 1, n + 2; a(i, 1) = 0; end do",
            &["subscript 1 of `a` reaches 42", "s.f90:7"],
        ),
        (
            "r = 1; if (a(1, 1) > 0) stop",
            &["`STOP` is outside", "s.f90:7"],
        ),
        ("goto 10; 10 r = 1", &["`GO TO` is outside", "s.f90:6"]),
        ("call other(a)", &["`other`", "whose source is given"]),
        ("r = rr", &["`rr` is not declared"]),
        ("r = (1 + ", &["not valid Fortran"]),
        ("a(1:3, 1) = b(1:4, 1)", &["(3) and (4) do not conform"]),
        ("call s(n, a, b, idx, r)", &["recursion"]),
        (
            "block; real(8), allocatable :: w(:); if (r > 0) then; allocate(w(n)); else; allocate(w(0:n)); end if; r = size(w); end block",
            &["with other bounds", "s.f90:11"],
        ),
        (
            "block; real(8), allocatable :: w(:); allocate(w(n + 2)); deallocate(w); w = a(:, 1); r = w(1); end block",
            &["allocation by assignment", "s.f90:10"],
        ),
    ];
    for (statements, phrases) in refusals {
        attempt(statements, " --entry s").refusal(1, phrases);
    }
}

#[test]
fn an_element_is_passed_only_for_its_column() {
    let called = |size: &str, at: i64| {
        let callee = format!(
            "subroutine c(v, y); real(8) v({size}), y; if (y < 9) v({at}) = 1; end subroutine"
        );
        attempt(&format!("call c(a(1, 1), r); contains; {callee}"), "")
    };
    called("41", 41).success();
    called("*", 41).success();
    called("42", 42).refusal(1, &["the shape (42), but is given the shape (41)"]);
    called("*", 42).refusal(1, &["beyond the column"]);
}

#[test]
fn a_chain_without_else_makes_a_scalar_private_if_it_covers_every_case() {
    let chain = |last: &str| {
        let branches =
            format!("if (a(i, j) < r) then; t = 1; else if (a(i, j) {last} r) then; t = 2; end if");
        attempt(
            &format!("do j = 1, n; do i = 1, n; {branches}; b(i, j) = t; end do; end do"),
            "",
        )
    };
    chain(">=").success();
    chain(">").refusal(1, &["carries a value of `t`"]);
}

#[test]
fn a_derivative_has_the_dimensions_that_fortran_declares() {
    let source =
        "subroutine s(q)\nreal(8) q(20, 30)\ndo k = 2, 20\nq(k, :) = q(k - 1, :)\nend do\nend";
    let folder = Folder::with(&[("s.f90", source), ("case/scalars.json", "{}")]);
    for name in ["q", "d_q"] {
        Field::from_fn([20, 30], |[_, i]| i as f64).write(&folder.path(format!("case/{name}.npy")));
    }
    folder
        .run("run s.f90 --adjoint --inputs case --outputs out --target cpu")
        .success();
    let expected = Field::from_fn(
        [20, 30],
        |[k, i]| if k == 0 { 20.0 * i as f64 } else { 0.0 },
    );
    Field::read(&folder.path("out/d_q.npy")).assert_same(&expected, "the adjoint");
}

#[test]
fn an_accumulation_becomes_an_exact_sum_when_asked() {
    let loops = "do j = 1, n; do i = 1, n; r = r + a(i, j); end do; end do";
    attempt(loops, " --exact-sums").success();
    let folder = Folder::with(&[
        (
            "s.f90",
            &subroutine(&format!("!$halocline exact_sums; {loops}")),
        ),
        ("case/scalars.json", r#"{"n": 40, "r": 0}"#),
    ]);
    let terms = |[i, j]: [usize; 2]| {
        if j == 1 {
            [0.0, 1e100, 1.0, -1e100, 0.0][i.min(4)]
        } else {
            0.0
        }
    };
    Field::from_fn([42, 42], terms).write(&folder.path("case/a.npy"));
    folder
        .run("run s.f90 --inputs case --outputs out --target cpu")
        .success();
    Field::read(&folder.path("out/r.npy")).assert_same(&Field::from_fn([], |[]| 1.0), "the sum");
}

#[test]
fn a_comment_states_the_axes() {
    let loops = "do j = 1, n; do i = 1, n; a(i, j) = b(i, j); end do; end do";
    let explained = |comment: &str| {
        Folder::with(&[("s.f90", &subroutine(&format!("{comment}; {loops}")))])
            .run("explain s.f90 --set n=40 --target cpu")
    };
    assert!(explained("").success().contains("s on 40x40x1"));
    assert!(
        explained("!$halocline axes(j = k)")
            .success()
            .contains("s on 40x1x40")
    );
    explained("!$halocline axes(j = k, i = k)").refusal(1, &["nested with"]);
    explained("!$halocline axis(j)").refusal(1, &["s.f90:6", "expected"]);
}

#[test]
fn a_switch_that_the_subroutine_assigns_holds_for_later_steps() {
    let source = "subroutine s(first, q)\nlogical first\nreal(8) q(20)\nif (first) q = 0\nq = q + 1\nfirst = .false.\nend";
    let folder = Folder::with(&[("s.f90", source)]);
    folder
        .run("run s.f90 --set first=true --steps 3 --outputs out --target cpu")
        .success();
    Field::read(&folder.path("out/q.npy")).assert_same(&Field::line(&[3.0; 20]), "three steps");
}

#[test]
fn errors_lie_in_the_included_file() {
    let source =
        "subroutine s(x)\n#ifdef WRONG\n#include \"part.h\"\n#endif\ninclude 'last.inc'\nend\n";
    let folder = Folder::with(&[
        ("s.F90", source),
        ("inc/part.h", "\n\nx = y(1)\n"),
        ("inc/last.inc", "x = 2"),
    ]);
    folder.run("opt s.F90 -Iinc").success();
    folder
        .run("opt s.F90 -Iinc -DWRONG")
        .refusal(1, &["part.h:3"]);
    folder
        .run("opt s.F90 -DWRONG")
        .refusal(1, &["part.h", "-I FOLDER"]);
    Folder::with(&[("s.f", "      END")])
        .run("opt s.f")
        .refusal(1, &["fixed form"]);
}

#[test]
fn a_column_scheme_is_one_kernel_with_the_names_of_the_source() {
    let arguments = "explain examples/fortran/mixing.F90 --set settles=true --target cuda --json";
    let report: serde_json::Value =
        serde_json::from_str(&halocline(&arguments.split(' ').collect::<Vec<_>>(), "").success())
            .unwrap();
    assert_eq!(report["kernels"].as_array().unwrap().len(), 1, "{report}");
    assert!(report.to_string().contains("diffusivity"));
}

#[test]
fn random_loop_nests_equal_gfortran_or_are_refused() {
    if Command::new("gfortran").arg("--version").output().is_err() {
        return skip("the comparison with gfortran", "it is not installed");
    }
    let printed = Folder::with(&[])
        .run("fuzz --fortran --count 60 --targets interp,cpu")
        .success();
    let equal: usize = printed.split(' ').next().unwrap().parse().unwrap();
    assert!((30..60).contains(&equal), "{printed}");
}

/// No single difference pays for sharing the expensive fluxes, but all four do. Their array is also
/// one point shorter than the kernel.
#[test]
fn fluxes_and_all_their_differences_are_one_kernel_on_a_gpu() {
    let source = "subroutine s(n, m, q, flux, tend)
        integer :: n, m, i, j, l
        real(8) :: q(0:n+1, m, 4), flux(n+1, m, 4), tend(n, m, 4), p
        do j = 1, m
          do i = 1, n + 1
            p = ((q(i,j,1) + q(i-1,j,1)) / (q(i,j,4) + q(i-1,j,4)))**1.4d0
            do l = 1, 4
              flux(i,j,l) = p * q(i,j,l) / q(i,j,1)
            end do
          end do
        end do
        tend = flux(2:n+1,:,:) - flux(1:n,:,:)
        end subroutine";
    let folder = Folder::with(&[("s.f90", source)]);
    let report = folder.run("explain s.f90 --set n=4096 --set m=2048 --target cuda --json");
    let report: serde_json::Value = serde_json::from_str(&report.success()).unwrap();
    assert_eq!(report["launches"], 1);
    assert_eq!(report["kernels"][0]["schedule"]["share"], "warp");
    for target in targets() {
        let check = format!("run s.f90 --set n=300 --set m=5 --check --target {target}");
        folder.run(&check).success();
    }
}
