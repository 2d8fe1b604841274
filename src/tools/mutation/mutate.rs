//! Small random changes to bytes and to text.

use std::ops::Range;

use itertools::Itertools;
use rand::{Rng, seq::IndexedRandom};
use rand_pcg::Pcg64Mcg;

pub type Random = Pcg64Mcg;

const NUMBERS: &str = "0 0 1 1 2 3 -1 -1 -2 7 64 65 1000 1025 65536 1073741824 -1073741824 \
    2147483647 -2147483648 2147483648 4294967296 9223372036854775807 -9223372036854775808 \
    18446744073709551616 0.0 -0.0 0.5 1.0e308 1e999 0x7FF8000000000000";
const TYPES: &str = "f64 f64 f32 f32 f16 bf16 f80 i1 i8 i32 i64 i128 i0 ui8 index none bool real \
    vector<2xf64> memref<4xf64> memref<?xf64> tensor<2xf64> complex<f64>";
const ODDITIES: [&str; 12] = [
    "\0", "\u{e9}", "\u{feff}", "\u{2028}", "\t", "\r", "\"", "\\", "?", "_", "[]", "()",
];

/// The class of a token. A mutation usually replaces a token by another of the same class.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Number,
    Type,
    /// `%value`, `!alias`, `#attribute`, `@symbol` or `^block`.
    Marked(u8),
    Operation,
    Word,
    Punctuation,
}

/// A text to be mutated, from which comments have already been removed, and its tokens.
pub struct Text {
    pub text: String,
    tokens: Vec<(Class, Range<usize>)>,
}

/// Picks a random word from the space-separated `list`.
pub fn word<'w>(random: &mut Random, list: &'w str) -> &'w str {
    let words = list.split(' ').collect_vec();
    words[random.random_range(0..words.len())]
}

impl Text {
    pub fn new(text: String) -> Self {
        let (bytes, mut tokens, mut start) = (text.as_bytes(), Vec::new(), 0);
        while let Some(&first) = bytes.get(start) {
            let run = |test: fn(&u8) -> bool| {
                start + 1 + bytes[start + 1..].iter().take_while(|b| test(b)).count()
            };
            let name = || run(|b| b.is_ascii_alphanumeric() || b"_.".contains(b));
            let (class, end) = match first {
                b'0'..=b'9' => (Class::Number, run(|b| b.is_ascii_digit())),
                b'%' | b'!' | b'#' | b'@' | b'^' => (Class::Marked(first), name()),
                // The `x` that separates the dimensions of a type, as in `4x8xf64`.
                b'x' if start > 0 && bytes[start - 1] != b' ' => (Class::Punctuation, start + 1),
                b'a'..=b'z' | b'A'..=b'Z' => match &text[start..name()] {
                    word if word.contains('.') => (Class::Operation, name()),
                    "f32" | "f64" | "i1" | "i32" | "i64" | "index" => (Class::Type, name()),
                    _ => (Class::Word, name()),
                },
                _ => (Class::Punctuation, start + 1),
            };
            if first.is_ascii_graphic() {
                tokens.push((class, start..end));
            }
            start = end;
        }
        Self { text, tokens }
    }

    /// Returns the text with one random change, which may take a token or a line from `donor`.
    pub fn mutated(&self, donor: &Self, random: &mut Random) -> String {
        let class = match random.random_range(0..20) {
            0..6 => Class::Number,
            6..9 => Class::Marked(b'%'),
            9 => Class::Type,
            10 => Class::Operation,
            11..14 => self
                .tokens
                .choose(random)
                .map_or(Class::Word, |token| token.0),
            14..18 => return self.with_other_lines(donor, random),
            _ => return String::from_utf8_lossy(&bytes(self.text.as_bytes(), random)).into(),
        };
        let Some(place) = self
            .token(class, random)
            .or(self.token(Class::Word, random))
        else {
            return donor.text.clone();
        };
        let old = &self.text[place.clone()];
        let new = match (class, random.random_range(0..12)) {
            (Class::Number, 0..9) => word(random, NUMBERS),
            (Class::Type, _) => word(random, TYPES),
            (Class::Punctuation | Class::Word, 0) => "",
            (Class::Punctuation, 1) => ODDITIES[random.random_range(0..ODDITIES.len())],
            (Class::Operation | Class::Word, 2..5) => donor.sample(class, random),
            _ => self.sample(class, random),
        };
        let mut text = self.text.clone();
        // A type or size appears many times in a program, which usually stays valid only if all
        // occurrences change together. So sometimes replace them all.
        if matches!(class, Class::Number | Class::Type) && random.random_ratio(1, 3) {
            for (_, each) in self.tokens.iter().rev() {
                if self.text[each.clone()] == *old {
                    text.replace_range(each.clone(), new);
                }
            }
        } else {
            text.replace_range(place, new);
        }
        text
    }

    fn token(&self, class: Class, random: &mut Random) -> Option<Range<usize>> {
        let alike = self.tokens.iter().filter(|token| token.0 == class);
        alike
            .collect_vec()
            .choose(random)
            .map(|token| token.1.clone())
    }

    fn sample(&self, class: Class, random: &mut Random) -> &str {
        self.token(class, random)
            .map_or("", |place| &self.text[place])
    }

    fn with_other_lines(&self, donor: &Self, random: &mut Random) -> String {
        let mut lines = self.text.split('\n').collect_vec();
        let [a, b] = [(); 2].map(|()| random.random_range(0..lines.len()));
        let foreign = donor.text.split('\n').collect_vec();
        match random.random_range(0..6) {
            0 | 1 => drop(lines.remove(a)),
            2 => lines.insert(a, lines[a]),
            3 => lines.insert(a, lines[b]),
            4 => lines.swap(a, b),
            _ => lines.insert(a, foreign[random.random_range(0..foreign.len())]),
        }
        lines.join("\n")
    }
}

/// Returns a copy of `original` with one random change.
pub fn bytes(original: &[u8], random: &mut Random) -> Vec<u8> {
    let mut bytes = original.to_vec();
    if bytes.is_empty() {
        return vec![random.random()];
    }
    let start = random.random_range(0..bytes.len());
    let part = start..bytes.len().min(start + random.random_range(1..=8));
    match random.random_range(0..8) {
        0 | 1 => bytes[start] ^= 1 << random.random_range(0..8),
        2 => bytes.insert(start, random.random()),
        3 => bytes[part].fill(if random.random() { 0xff } else { 0 }),
        4 => drop(bytes.drain(part)),
        5 => bytes.truncate(start),
        6 => drop(bytes.splice(part, word(random, NUMBERS).bytes())),
        _ => {
            let times = if random.random_ratio(1, 20) { 3000 } else { 2 };
            bytes.splice(part.clone(), original[part].repeat(times));
        }
    }
    bytes
}
