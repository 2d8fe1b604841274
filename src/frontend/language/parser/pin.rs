//! The pins before a statement, such as `@keep(memory)` and `@tile(2, 2, 1)`.

use halocline_core::diagnostic::{Diagnostic, Result};
use halocline_dialects::schedule::{Key, Setting, Values};

use super::Parser;
use crate::frontend::{
    language::{
        lexer::{Token, TokenKind},
        syntax::axis_named,
    },
    program::{Pin, pin},
};

impl<'s> Parser<'s> {
    pub(super) fn pins(&mut self) -> Result<Vec<Pin>> {
        let mut pins = Vec::<Pin>::new();
        while self.eat("@") {
            let name = self.name()?;
            let key = pin::key(name.text, name.place)?;
            if pins.iter().any(|earlier| earlier.key == key) {
                let message = format!("`{}` is pinned twice here", name.text);
                return Err(Diagnostic::at(name.place, message));
            }
            self.expect("(")?;
            let place = self.peek().place;
            let words = self.list(")", |parser| match parser.peek().kind {
                TokenKind::Name | TokenKind::Number => Ok(parser.advance()),
                _ => Err(parser.expected(&key.values.to_string())),
            })?;
            let setting = pin::accepted(key, setting(key, &words), place)?;
            pins.push(Pin { key, setting });
        }
        Ok(pins)
    }
}

fn setting(key: &Key, words: &[Token]) -> Option<Setting> {
    let number = |word: &Token| {
        let axis = axis_named(word.text).filter(|_| key.values == Values::Axes);
        axis.map(|axis| axis as i64).or(word.text.parse().ok())
    };
    match words {
        [word] if word.kind == TokenKind::Name => Some(Setting::Word(word.text.to_owned())),
        [word] => number(word).map(Setting::Number),
        _ => words
            .iter()
            .map(number)
            .collect::<Option<_>>()
            .map(Setting::Numbers),
    }
}
