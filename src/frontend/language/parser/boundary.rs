//! Parses the `boundary` rules at the start of a stencil.

use halocline_core::diagnostic::{Result, suggest};

use super::Parser;
use crate::frontend::{
    language::{
        lexer::TokenKind,
        syntax::{BoundaryRule, axis_named},
    },
    program::Boundary,
};

const BOUNDARIES: [(&str, Boundary); 4] = [
    ("fixed", Boundary::Fixed),
    ("periodic", Boundary::Periodic),
    ("zero_gradient", Boundary::ZeroGradient),
    ("nearest", Boundary::Nearest),
];

impl<'s> Parser<'s> {
    pub(super) fn boundaries(&mut self) -> Result<Vec<BoundaryRule<'s>>> {
        let mut rules = Vec::new();
        // `boundary` is a keyword only before a name. Otherwise it names a variable or a stencil.
        while self.sees("boundary") && self.peek_second().kind == TokenKind::Name {
            rules.push(self.boundary()?);
            self.end_of_statement()?;
        }
        Ok(rules)
    }

    fn boundary(&mut self) -> Result<BoundaryRule<'s>> {
        let place = self.advance().place;
        let Some((_, boundary)) = BOUNDARIES.into_iter().find(|(word, _)| self.eat(word)) else {
            let error = self.expected("`fixed`, `periodic`, `zero_gradient` or `nearest`");
            let words = BOUNDARIES.map(|each| each.0);
            return Err(suggest(error, self.peek().text, words));
        };
        let axes = self.several(|parser| {
            let axis = axis_named(parser.peek().text);
            let axis = axis.ok_or_else(|| parser.expected("`i`, `j` or `k`"))?;
            parser.advance();
            Ok(axis)
        })?;
        let fields = match !self.peek().starts_line && self.eat("for") {
            true => self.several(Self::name)?,
            false => Vec::new(),
        };
        Ok(BoundaryRule {
            place,
            boundary,
            axes,
            fields,
        })
    }
}
