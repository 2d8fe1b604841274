//! If-conversion on a GPU: short branches become selects.

use crate::support::{Field, Trial, halocline};

/// A stencil that branches on the sign of `u` between two polynomials of the given degree.
fn upwind(degree: usize) -> String {
    let side = |step| (0..degree).fold("u".to_owned(), |p, _| format!("({p} {step})"));
    let (left, right) = (side("* a + u"), side("* b - u"));
    format!("stencil s(in u, out r, a, b) {{ r = if u > 0 then {left} else {right} }}")
}

#[test]
fn only_short_branches_on_data_become_selects() {
    let has_branches = |program: String| {
        // Turn the simplifier off, since it would merge the two arms into one polynomial.
        let unmerged = "--pass-pipeline=stencil-optimize{simplify=false}";
        let flags = ["compile", "-", "--emit=ptx", "--target=cuda", unmerged];
        halocline(&flags, &program).success().contains("bra")
    };
    let several = "if (u > 0 and u < a) or (u < 0 and u > b) then";
    assert!(!has_branches(upwind(6)));
    assert!(!has_branches(upwind(6).replace("if u > 0 then", several)));
    assert!(has_branches(upwind(20)));
}

#[test]
fn the_side_that_is_not_chosen_may_overflow() {
    for (u, a, b, r) in [(1.0, 2.0, f64::MAX, 7.0), (-1.0, f64::MAX, 3.0, -5.0)] {
        Trial::new(&upwind(2))
            .input("u", &Field::from_fn([40, 2, 1], |_| u))
            .scalar("a", a)
            .scalar("b", b)
            .run()
            .expect("r", &Field::from_fn([40, 2, 1], |_| r));
    }
}
