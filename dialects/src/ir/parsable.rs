//! Checks for input that would crash MLIR's parser or exhaust memory, made before it runs.

use halocline_core::diagnostic::{Diagnostic, Place, Result};

/// The deepest nesting of brackets. MLIR's parser recurses, and could overflow the stack.
const MAX_NESTING: usize = 200;

/// The most elements in a vector type, and the largest `N` in `%name#N`. MLIR's parser allocates
/// memory in proportion to both.
const MAX_COUNT: u64 = 1 << 20;

/// Refuses text that would crash MLIR's parser.
pub(super) fn check_parsable(text: &str) -> Result<()> {
    let mut depth = 0usize;
    for (line, content) in (1..).zip(text.lines()) {
        let refuse = |at: usize, reason: String| {
            Err(Diagnostic::at(
                Place {
                    line,
                    column: at + 1,
                },
                reason,
            ))
        };
        if let Some(at) = content.find('\0') {
            return refuse(at, "the text holds a NUL byte".into());
        }
        let (mut previous, mut quoted) = (b' ', false);
        for (at, byte) in content.bytes().enumerate() {
            match (previous, byte) {
                (b'\\', _) if quoted => {
                    previous = b' ';
                    continue;
                }
                (_, b'"') => quoted = !quoted,
                _ if quoted => {}
                (b'/', b'/') => break,
                (b'-', b'>') => {}
                (_, b'(' | b'[' | b'{' | b'<') => depth += 1,
                (_, b')' | b']' | b'}' | b'>') => depth = depth.saturating_sub(1),
                _ => {}
            }
            if depth > MAX_NESTING {
                return refuse(at, format!("brackets nest more than {MAX_NESTING} deep"));
            }
            if !quoted && let Some(reason) = hazard(content, at) {
                return refuse(at, reason);
            }
            previous = byte;
        }
    }
    Ok(())
}

/// Why the construct whose `<` or `#` is at byte `at` of `line` is unsafe to parse, if it is.
fn hazard(line: &str, at: usize) -> Option<String> {
    let (before, rest) = line.split_at_checked(at)?;
    let (mark, rest) = rest.split_at_checked(1)?;
    let follows = |word| mark == "<" && before.trim_end().ends_with(word);
    let span = |allowed: &str| {
        let end = rest.find(|c: char| !c.is_ascii_digit() && !allowed.contains(c));
        &rest[..end.unwrap_or(rest.len())]
    };
    let count = |text: &str| {
        let sizes = text
            .split(|c: char| !c.is_ascii_digit())
            .filter(|size| !size.is_empty());
        sizes
            .map(|size| size.parse().unwrap_or(u64::MAX))
            .fold(1, u64::saturating_mul)
    };
    if follows("array") && rest.trim_start().starts_with("index") {
        Some("an `array` holds integers or floats of a fixed width, not `index`".into())
    } else if follows("vector") && count(span("x[] ")) > MAX_COUNT {
        Some(format!("a vector has at most {MAX_COUNT} elements"))
    } else if mark == "#" && count(span("")) > MAX_COUNT {
        Some(format!("an operation has at most {MAX_COUNT} results"))
    } else {
        None
    }
}
