//! Compass search: a derivative-free minimiser that tries a step each way along each coordinate,
//! and halves the step when no move helps.

/// The initial step length, and the number of times that it is halved.
const FIRST_STEP: f64 = 0.5;
const HALVINGS: i32 = 7;

/// The maximum number of passes over all coordinates at one step length.
const MAX_PASSES: usize = 25;

/// Searches from the origin for a local minimum of `loss`, and returns its position.
pub fn minimise(dimensions: usize, loss: impl Fn(&[f64]) -> f64) -> Vec<f64> {
    let mut point = vec![0.0; dimensions];
    let mut least = loss(&point);
    for step in (0..=HALVINGS).map(|count| FIRST_STEP * 0.5_f64.powi(count)) {
        for _ in 0..MAX_PASSES {
            let before = least;
            for (axis, way) in (0..dimensions).flat_map(|axis| [(axis, step), (axis, -step)]) {
                let mut moved = point.clone();
                moved[axis] += way;
                let there = loss(&moved);
                if there < least {
                    (point, least) = (moved, there);
                }
            }
            if least == before {
                break;
            }
        }
    }
    point
}
