//! Tables of text, with their columns lined up.

use itertools::Itertools;

/// Formats rows of cells as a table. The first `names` columns are left-aligned, and the others
/// right-aligned.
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
