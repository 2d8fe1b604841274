//! The lexer for the MLIR syntax of 2020, and a cursor over its tokens.

use halocline_core::diagnostic::{Diagnostic, Place, Result};
use logos::Logos;

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\n\f]+")]
#[logos(skip r"//[^\n]*")]
pub enum TokenKind {
    #[regex(r"[A-Za-z_][A-Za-z0-9_$.]*")]
    Word,
    #[regex(r"%([0-9]+|[A-Za-z_$.\-][A-Za-z0-9_$.\-]*)(#[0-9]+)?")]
    Value,
    #[regex(r"@[A-Za-z0-9_$.]+")]
    Symbol,
    #[regex(r"\^[A-Za-z0-9_$.]+")]
    Label,
    #[regex(r"-?[0-9]+(\.[0-9]*([eE][+-]?[0-9]+)?)?")]
    #[regex(r"0x[0-9A-Fa-f]+")]
    Number,
    #[regex(r#""([^"\\\n]|\\.)*""#)]
    Text,
    /// A parameterised type, lexed as one token, since `72x0xf64` cannot be split into ordinary
    /// tokens.
    #[regex(r"(![A-Za-z_.]+|vector|memref|tensor)<[^<>\n]*>")]
    Shaped,
    #[regex(r"->|[(){}\[\]<>,:=]")]
    Mark,
    Unknown,
    End,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'t> {
    pub kind: TokenKind,
    pub text: &'t str,
    pub place: Place,
}

impl<'t> Token<'t> {
    /// The token's text, without the quotes if it is a string.
    pub fn unquoted(self) -> &'t str {
        self.text.trim_matches('"')
    }

    pub fn error(self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::at(self.place, message)
    }
}

/// The tokens of `text`, and then [`TokenKind::End`].
pub fn tokens(text: &str) -> impl Iterator<Item = Token<'_>> {
    let end = text.trim_end().len();
    let spans = TokenKind::lexer(text).spanned();
    let (mut seen, mut line, mut line_start) = (0, 1, 0);
    spans
        .chain([(Ok(TokenKind::End), end..end)])
        .map(move |(kind, span)| {
            for (at, _) in text[seen..span.start.max(seen)].match_indices('\n') {
                (line, line_start) = (line + 1, seen + at + 1);
            }
            seen = seen.max(span.start);
            let column = seen - line_start + 1;
            Token {
                kind: kind.unwrap_or(TokenKind::Unknown),
                text: &text[span],
                place: Place { line, column },
            }
        })
}

/// A position in the token stream. Reading past the end keeps giving [`TokenKind::End`].
pub struct Cursor<'t> {
    tokens: Vec<Token<'t>>,
    position: usize,
}

impl<'t> Cursor<'t> {
    pub fn new(text: &'t str) -> Self {
        let tokens = tokens(text).collect();
        Self {
            tokens,
            position: 0,
        }
    }

    pub fn ahead(&self, distance: usize) -> Token<'t> {
        self.tokens[(self.position + distance).min(self.tokens.len() - 1)]
    }

    pub fn peek(&self) -> Token<'t> {
        self.ahead(0)
    }

    pub fn at(&self, text: &str) -> bool {
        self.peek().text == text
    }

    pub fn advance(&mut self) -> Token<'t> {
        let token = self.peek();
        self.position += 1;
        token
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.at(text);
        self.position += usize::from(found);
        found
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        match self.eat(text) {
            true => Ok(()),
            false => Err(self.unexpected(&format!("`{text}`"))),
        }
    }

    /// Consumes the next token, which must be of this `kind`. `what` describes it in the error.
    pub fn take(&mut self, kind: TokenKind, what: &str) -> Result<Token<'t>> {
        match self.peek().kind == kind {
            true => Ok(self.advance()),
            false => Err(self.unexpected(what)),
        }
    }

    pub fn unexpected(&self, what: &str) -> Diagnostic {
        let token = self.peek();
        token.error(match token.kind {
            TokenKind::End => format!("expected {what}, but the text ends"),
            _ => format!("expected {what}, but found `{}`", token.text.escape_debug()),
        })
    }

    /// One or more items with commas between them.
    pub fn several<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Any number of items between a pair of brackets, such as `"()"`.
    pub fn enclosed<T>(
        &mut self,
        brackets: &str,
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (open, close) = brackets.split_at(1);
        self.expect(open)?;
        if self.eat(close) {
            return Ok(Vec::new());
        }
        let items = self.several(item)?;
        self.expect(close).map(|()| items)
    }
}
