//! Finds the domain of a program from the sizes of its arrays.

use crate::geometry::Point;

/// The most times that a program is rebuilt in search of its domain.
const MAX_ITERATIONS: usize = 4;

/// Finds, by fixed-point iteration, the domain that fills the arrays once the halos are added.
///
/// Subtracting the halos from the array sizes once is not enough, since a halo can depend on the
/// domain size, as with the absolute index in `u[k = 40]`. `domain` is the first guess, and
/// `program` is built for it. `largest` returns the largest domain that fits the arrays given a
/// program's halos, and `build` rebuilds the program for a new domain.
///
/// Returns the last domain with its program. If the iteration did not converge, the arrays do not
/// fit that program, and the caller's own check of the arrays reports the error.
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
