//! The Open Earth Compiler's own tests of its passes, read from `HALOCLINE_CORPUS`.
//!
//! Their CHECK lines are in the MLIR syntax of 2020, so FileCheck cannot match them against our
//! output. Instead each line is reduced to a [`Fact`], an operation's name and the numbers in it,
//! and some line of our output must have the same name and numbers.

use std::fs;

use itertools::Itertools;

use crate::support::{corpus, files, halocline, targets};

/// Functions of `ops.mlir` that our verifier rejects, because their operations are not in an apply.
const BARE: [&str; 3] = ["access", "dyn_access", "index"];

#[derive(Debug, Default)]
struct Fact {
    operation: String,
    /// The integer lists on the line: offsets, bounds, shapes, and the axis and split point of a
    /// `stencil.combine`, as in `0 at 32`.
    vectors: Vec<Vec<i64>>,
}

/// The text between each `open` and the next `close`.
fn between<'t>(text: &'t str, open: &str, close: &'t str) -> Vec<&'t str> {
    let parts = text.split(open).skip(1);
    parts
        .filter_map(|part| Some(part.split_once(close)?.0))
        .collect()
}

fn numbers(text: &str, separator: char) -> Option<Vec<i64>> {
    text.split(separator)
        .map(|number| number.trim().parse().ok())
        .collect()
}

impl Fact {
    fn of(line: &str) -> Option<Self> {
        let words = line.split([' ', '(']).collect_vec();
        let is_operation = |word: &&&str| word.starts_with("stencil.") || word.starts_with("scf.");
        let closes_apply = line.trim_start().starts_with("} to").then_some("bounds");
        let operation = words
            .iter()
            .find(is_operation)
            .copied()
            .or(closes_apply)?
            .to_owned();
        let mut vectors = between(line, "[", "]")
            .into_iter()
            .filter_map(|list| numbers(list, ','))
            .collect_vec();
        for shape in between(line, "<", "xf") {
            let ranges = between(shape, "[", "]")
                .into_iter()
                .filter_map(|range| numbers(range, ','))
                .collect_vec();
            let along = |pick: fn(&Vec<i64>) -> i64| ranges.iter().map(pick).collect_vec();
            vectors.extend([along(|r| r[0]), along(|r| r[1]), along(|r| r[1] - r[0])]);
            vectors.extend(numbers(shape, 'x'));
        }
        let splits = words.windows(3).filter(|window| window[1] == "at");
        vectors.extend(
            splits.filter_map(|window| numbers(&format!("{},{}", window[0], window[2]), ',')),
        );
        vectors.retain(|vector| !vector.is_empty());
        Some(Self { operation, vectors })
    }

    fn states(&self, wanted: &Self, flat: bool) -> bool {
        let operation = wanted.operation.replace("bounds", "stencil.apply");
        // With `flat`, the case has 2D fields, for which the 2020 syntax still gives three numbers.
        // Only the first two are compared then.
        let agree = |own: &Vec<i64>, other: &Vec<i64>| {
            own == other || flat && own.len() == 2 && other.starts_with(own)
        };
        self.operation == operation
            && wanted
                .vectors
                .iter()
                .all(|vector| self.vectors.iter().any(|own| agree(own, vector)))
    }
}

/// Splits a test file at `// -----`, and returns each case's function name and text.
fn cases(text: &str) -> Vec<(&str, &str)> {
    let name = |case: &'_ str| case.find("\nfunc @").map(|start| start + "\nfunc @".len());
    let cases = text.split("// -----");
    cases
        .filter_map(|case| Some((case[name(case)?..].split_once('(')?.0, case)))
        .collect()
}

/// Panics unless `output` satisfies the FileCheck directives of `case` that start with `prefix`,
/// compared as [`Fact`]s and in any order. Returns the number of directives checked.
fn assert_structure(context: &str, case: &str, prefix: &str, output: &str) -> usize {
    let stated = output
        .lines()
        .skip_while(|line| !line.contains("func.func"))
        .skip(1)
        .filter_map(Fact::of)
        .collect_vec();
    let (mut unused, mut checked) = (vec![[true; 2]; stated.len()], 0);
    let checks = case.lines().filter_map(|line| {
        line.trim()
            .strip_prefix("//")?
            .trim()
            .strip_prefix(prefix)?
            .split_once(':')
    });
    let checks =
        checks.filter(|(kind, _)| kind.is_empty() || kind.starts_with('-') && *kind != "-LABEL");
    let facts = checks.filter_map(|(kind, line)| Some((kind, Fact::of(line)?)));
    // Match the facts with the most numbers first, so that a vaguer one does not use up their line.
    for (kind, wanted) in facts.sorted_by_key(|(_, fact)| usize::MAX - fact.vectors.len()) {
        let matching = stated
            .iter()
            .positions(|fact| fact.states(&wanted, case.contains("x0xf")))
            .collect_vec();
        let count = kind
            .strip_prefix("-COUNT-")
            .map(|count| count.parse().unwrap());
        if kind == "-NOT" {
            assert!(matching.is_empty(), "{context}: {wanted:?} in\n{output}");
        } else if let Some(count) = count {
            // FileCheck's `-COUNT-n` allows more than n matches, and some cases rely on that.
            assert!(
                matching.len() >= count,
                "{context}: too few {wanted:?} in\n{output}"
            );
        } else {
            let role = usize::from(wanted.operation == "bounds");
            let line = matching.into_iter().find(|&line| unused[line][role]);
            unused[line.unwrap_or_else(|| panic!("{context}: no {wanted:?} in\n{output}"))][role] =
                false;
        }
        checked += 1;
    }
    checked
}

/// Panics unless the program `after` the passes gives, on every target, the interpreter's results
/// for the program `before` them. Both get the same seeded random inputs.
fn assert_same_values(context: &str, before: &str, after: &str) {
    let results = |program: &str, target: &str| {
        let folder = tempfile::tempdir().unwrap();
        let outputs = folder.path().join("outputs");
        halocline(
            &[
                "run",
                "-",
                "--target",
                target,
                "--outputs",
                outputs.to_str().unwrap(),
            ],
            program,
        )
        .success();
        files(outputs, "npy")
            .into_iter()
            .map(|file| fs::read(file).unwrap())
            .collect_vec()
    };
    let expected = results(before, "interp");
    for target in targets() {
        assert!(
            results(after, target) == expected,
            "{context}: other values on {target}"
        );
    }
}

#[test]
fn every_case_has_its_structure_and_keeps_its_values() {
    let Some(corpus) = corpus("the Open Earth Compiler's tests of its passes") else {
        return;
    };
    let (mut facts, mut programs) = (0, 0);
    for path in files(corpus.join("oec/passes"), "mlir") {
        let text = fs::read_to_string(&path).unwrap();
        for run in text
            .lines()
            .filter_map(|line| line.strip_prefix("// RUN: oec-opt %s"))
        {
            let flags = run.split('|').next().unwrap().replace('\'', "");
            let arguments = ["opt", "-"]
                .into_iter()
                .chain(flags.split_whitespace())
                .collect_vec();
            let prefix = run
                .split_once("--check-prefix=")
                .map_or("CHECK", |(_, rest)| rest.split(' ').next().unwrap());
            for (name, case) in cases(&text) {
                let context = format!("{} @{name} with{flags}", path.display());
                let finished = halocline(&arguments, case);
                if path.ends_with("ops.mlir") && BARE.contains(&name) {
                    finished.refusal(1, &["apply"]);
                    continue;
                }
                let output = finished.success();
                halocline(&["opt", "-"], &output).success();
                facts += assert_structure(&context, case, prefix, &output);
                let is_program = case.contains("stencil.store ") && !path.ends_with("ops.mlir");
                if is_program && !flags.contains("extend-storage") {
                    assert_same_values(&context, case, &output);
                    programs += 1;
                }
            }
        }
    }
    assert!(
        facts > 250 && programs > 40,
        "only {facts} facts and {programs} programs"
    );
}
