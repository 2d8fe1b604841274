//! The syntax tree of an OEC file. Every custom form is parsed into the same generic operation.

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    element::Scalar,
};

use super::lexer::{Cursor, Token, TokenKind};

#[derive(Debug)]
pub struct Operation<'t> {
    pub name: Token<'t>,
    /// The result names, each with the number of values that it stands for: 2 for `%0:2`.
    pub results: Vec<(Token<'t>, usize)>,
    pub operands: Vec<Token<'t>>,
    /// The types of the operands, where the form states them.
    pub operand_types: Vec<Type>,
    pub result_types: Vec<Type>,
    pub attributes: Vec<(&'t str, Attribute<'t>)>,
    pub regions: Vec<Region<'t>>,
}

/// A region of one block.
#[derive(Debug, Default)]
pub struct Region<'t> {
    pub arguments: Vec<(Token<'t>, Type)>,
    pub operations: Vec<Operation<'t>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Scalar(Scalar),
    Result(Scalar),
    Grid {
        is_field: bool,
        /// `None` stands for `?`, and 0 for a dimension that is masked out.
        sizes: Vec<Option<i64>>,
        element: Scalar,
    },
}

#[derive(Clone, Debug)]
pub enum Attribute<'t> {
    Unit,
    /// A number, `true` or `false`, whose value depends on the type that it is read as.
    Literal(Token<'t>),
    Text(Token<'t>),
    Integers(Vec<i64>),
    Signature(Vec<Type>, Vec<Type>),
}

impl<'t> Operation<'t> {
    /// The operation's name, without any `std.` prefix.
    pub fn kind(&self) -> &'t str {
        let name = self.name.unquoted();
        name.strip_prefix("std.").unwrap_or(name)
    }

    pub fn error(&self, rule: impl std::fmt::Display) -> Diagnostic {
        self.name.error(format!("`{}` {rule}", self.kind()))
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute<'t>> {
        let entry = self.attributes.iter().find(|entry| entry.0 == name);
        entry.map(|entry| &entry.1)
    }

    pub fn integer(&self, name: &str) -> Result<i64> {
        match self.attribute(name) {
            Some(Attribute::Literal(token)) => coordinate(*token),
            _ => Err(self.error(format!("needs a whole number `{name}`"))),
        }
    }

    pub fn integers(&self, name: &str) -> Result<&[i64]> {
        match self.attribute(name) {
            Some(Attribute::Integers(values)) => Ok(values),
            _ => Err(self.error(format!("needs a list of whole numbers `{name}`"))),
        }
    }

    pub fn text(&self, name: &str) -> Result<&'t str> {
        match self.attribute(name) {
            Some(Attribute::Text(token)) => Ok(token.unquoted().trim_start_matches('@')),
            _ => Err(self.error(format!("needs a name `{name}`"))),
        }
    }
}

impl Type {
    /// Whether two types are equal apart from their sizes, which the importer takes from the bounds
    /// attributes instead.
    pub fn is_like(&self, other: &Self) -> bool {
        let unsized_type = |ty: &Self| {
            let mut ty = ty.clone();
            if let Self::Grid { sizes, .. } = &mut ty {
                sizes.iter_mut().for_each(|n| *n = n.filter(|&n| n == 0));
            }
            ty
        };
        unsized_type(self) == unsized_type(other)
    }
}

fn coordinate(token: Token) -> Result<i64> {
    let value = token.text.parse::<i32>().map(i64::from);
    value.map_err(|_| token.error("expected a whole number that fits in 32 bits"))
}

fn scalar(name: &str) -> Option<Scalar> {
    use Scalar::{Bool, F32, F64, I8, I16, I32, I64, Index};
    let mut scalars = [F64, F32, Index, Bool, I64, I32, I16, I8].into_iter();
    scalars.find(|scalar| scalar.name() == name.trim())
}

fn shaped(text: &str) -> Option<Type> {
    let (name, mut rest) = text.strip_suffix('>')?.split_once('<')?;
    let mut sizes = Vec::new();
    while scalar(rest).is_none() {
        let (size, tail) = rest.split_once('x')?;
        sizes.push(match size.trim() {
            "?" => None,
            size => Some(size.parse::<u32>().ok()?.into()),
        });
        rest = tail;
    }
    let element = scalar(rest)?;
    match (name, sizes.len()) {
        ("!stencil.result", 0) => Some(Type::Result(element)),
        ("!stencil.field" | "!stencil.temp", 1..=3) => Some(Type::Grid {
            is_field: name == "!stencil.field",
            sizes,
            element,
        }),
        _ => None,
    }
}

/// Types and attributes.
impl<'t> Cursor<'t> {
    pub fn ty(&mut self) -> Result<Type> {
        let token = self.peek();
        let ty = match token.kind {
            TokenKind::Shaped => shaped(token.text),
            _ => scalar(token.text).map(Type::Scalar),
        };
        let expected = "a type such as `f64`, `index` or `!stencil.temp<?x?x?xf64>`";
        let ty = ty.ok_or_else(|| self.unexpected(expected))?;
        self.advance();
        Ok(ty)
    }

    /// `type` or `(type, ...)`
    pub fn result_types(&mut self) -> Result<Vec<Type>> {
        match self.at("(") {
            true => self.enclosed("()", Self::ty),
            false => Ok(vec![self.ty()?]),
        }
    }

    /// `(type, ...) -> results`
    pub fn signature(&mut self) -> Result<(Vec<Type>, Vec<Type>)> {
        let inputs = self.enclosed("()", Self::ty)?;
        self.expect("->")?;
        Ok((inputs, self.result_types()?))
    }

    pub fn number(&mut self) -> Result<Attribute<'t>> {
        self.take(TokenKind::Number, "a number")
            .map(Attribute::Literal)
    }

    /// `[1, -2, 3]`
    pub fn integers(&mut self) -> Result<Attribute<'t>> {
        let values = self.enclosed("[]", |cursor| {
            let value = coordinate(cursor.take(TokenKind::Number, "a whole number")?)?;
            if cursor.eat(":") {
                cursor.ty()?;
            }
            Ok(value)
        });
        values.map(Attribute::Integers)
    }

    /// `{name = value, flag}`
    pub fn dictionary(&mut self) -> Result<Vec<(&'t str, Attribute<'t>)>> {
        self.enclosed("{}", |cursor| {
            let name = match cursor.peek().kind {
                TokenKind::Text => cursor.advance(),
                _ => cursor.take(TokenKind::Word, "the name of an attribute")?,
            };
            match cursor.eat("=") {
                true => Ok((name.unquoted(), cursor.attribute()?)),
                false => Ok((name.unquoted(), Attribute::Unit)),
            }
        })
    }

    fn attribute(&mut self) -> Result<Attribute<'t>> {
        let token = self.peek();
        let attribute = match (token.kind, token.text) {
            (TokenKind::Number, _) | (_, "true" | "false") => Attribute::Literal(self.advance()),
            (TokenKind::Text | TokenKind::Symbol, _) => Attribute::Text(self.advance()),
            (_, "[") => self.integers()?,
            (_, "(") => {
                let (inputs, results) = self.signature()?;
                Attribute::Signature(inputs, results)
            }
            (_, "unit") => {
                self.advance();
                Attribute::Unit
            }
            (_, "dense") => return self.dense(),
            _ => return Err(self.unexpected("the value of an attribute")),
        };
        if self.eat(":") {
            self.ty()?;
        }
        Ok(attribute)
    }

    /// `dense<[1, 1, 0, 0]> : vector<4xi32>`, or `dense<1> : ...` if all four are the same.
    fn dense(&mut self) -> Result<Attribute<'t>> {
        self.expect("dense")?;
        self.expect("<")?;
        let values = match self.peek().kind {
            TokenKind::Number => Attribute::Integers(vec![coordinate(self.advance())?; 4]),
            _ => self.integers()?,
        };
        self.expect(">")?;
        self.expect(":")?;
        self.take(TokenKind::Shaped, "a vector type")
            .map(|_| values)
    }
}
