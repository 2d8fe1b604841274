//! MLIR's syntax for pipelines. We read it ourselves, as MLIR cannot name a pass written in Rust.

use halocline_core::diagnostic::{Diagnostic, Result};
use halocline_dialects::ir::ops::builtin;

const MAX_ANCHORS: usize = 16;

/// One `name{options}` of a pipeline.
#[derive(Debug, PartialEq)]
pub struct Entry<'t> {
    /// The operations that it is nested in, from the outside in, as in `func.func(...)`.
    pub anchors: Vec<&'t str>,
    pub name: &'t str,
    pub options: &'t str,
}

/// The passes of a pipeline, in order. The outermost `builtin.module(...)` is optional.
pub fn parse(text: &str) -> Result<Vec<Entry<'_>>> {
    let refuse = |reason: &str| Diagnostic::new(format!("in the pipeline `{text}`: {reason}"));
    let (mut entries, mut anchors) = (Vec::new(), Vec::new());
    let mut rest = text.trim();
    while !rest.is_empty() {
        let (name, tail) = rest.split_at(rest.find([',', '(', ')', '{']).unwrap_or(rest.len()));
        let name = name.trim();
        if let Some(tail) = tail.strip_prefix('(') {
            if anchors.len() == MAX_ANCHORS {
                return Err(refuse("it nests too deeply"));
            }
            anchors.push(name);
            rest = tail.trim_start();
            continue;
        }
        let (options, tail) = split_options(tail).ok_or_else(|| refuse("a `{` is not closed"))?;
        if !name.is_empty() {
            let outermost = usize::from(anchors.first() == Some(&builtin::MODULE));
            let anchors = anchors[outermost..].to_vec();
            entries.push(Entry {
                anchors,
                name,
                options,
            });
        } else if !tail.starts_with(')') || !options.is_empty() {
            return Err(refuse("the name of a pass is missing"));
        }
        rest = tail.trim_start();
        while let Some(tail) = rest.strip_prefix(')') {
            anchors
                .pop()
                .ok_or_else(|| refuse("a `)` closes nothing"))?;
            rest = tail.trim_start();
        }
        if !rest.is_empty() {
            let tail = rest.strip_prefix(',');
            rest = tail.ok_or_else(|| refuse("a `,` is missing"))?.trim_start();
        }
    }
    match anchors.is_empty() {
        true => Ok(entries),
        false => Err(refuse("a `(` is not closed")),
    }
}

/// Splits `{options}rest`; text that starts otherwise has no options.
fn split_options(text: &str) -> Option<(&str, &str)> {
    if !text.starts_with('{') {
        return Some(("", text));
    }
    let mut depth = 0;
    let end = text.find(|character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        depth == 0
    })?;
    Some((&text[1..end], &text[end + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_passes_keep_their_anchors_and_options() {
        let entries = parse("builtin.module(a{x=1,2 y={3}}, func.func(b,c), d)").unwrap();
        let flat: Vec<_> = entries
            .iter()
            .map(|e| (e.anchors.join("/"), e.name, e.options))
            .collect();
        let expected = [
            ("", "a", "x=1,2 y={3}"),
            ("func.func", "b", ""),
            ("func.func", "c", ""),
            ("", "d", ""),
        ];
        assert_eq!(
            flat,
            expected.map(|(anchors, name, options)| (anchors.to_owned(), name, options))
        );
        assert_eq!(parse("builtin.module()").unwrap(), []);
    }

    #[test]
    fn malformed_pipelines_are_refused() {
        for text in ["a{x", "f(a", "a)", "a,,b", "a{x}b", "{x}"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
