//! Finds the domain of a program from the sizes of its arrays.

use crate::geometry::Point;

/// The most times that a program is rebuilt in search of its domain.
const MAX_ITERATIONS: usize = 4;

/// Iterates to a domain that, with the program's halos on that domain, fills the arrays.
///
/// One subtraction of halos from sizes is not enough, since halos can depend on the domain, as
/// that of `u[k = 40]` does. `program` is built for `domain`, the first guess. `largest` gives the
/// domain that the arrays leave within a program's halos, and `build` the program for a new domain.
///
/// Returns the last domain with its program. If the search did not converge, the arrays do not fit
/// that program, which the caller's own check of them reports.
pub fn fit_domain<P, E>(
    mut domain: Point,
    mut program: P,
    largest: impl Fn(Point, &P) -> Point,
    build: impl Fn(Point) -> Result<P, E>,
) -> Result<(Point, P), E> {
    for _ in 0..MAX_ITERATIONS {
        let next = largest(domain, &program);
        if next == domain {
            break;
        }
        (domain, program) = (next, build(next)?);
    }
    Ok((domain, program))
}
