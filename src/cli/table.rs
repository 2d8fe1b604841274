//! Tables of text, with their columns lined up.

use itertools::Itertools;

/// The first `names` columns stand to the left, and the others to the right.
pub fn aligned(lines: &[Vec<String>], names: usize) -> String {
    let pad = |(column, cell): (usize, &String)| {
        let widths = lines.iter().map(|line| line[column].chars().count());
        let width = widths.max().unwrap_or(0);
        match column < names {
            true => format!("{cell:<width$}"),
            false => format!("{cell:>width$}"),
        }
    };
    let join = |line: &Vec<String>| line.iter().enumerate().map(pad).join("  ") + "\n";
    lines.iter().map(join).collect()
}
