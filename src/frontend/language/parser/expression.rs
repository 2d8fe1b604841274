//! Expressions, by precedence climbing.

use std::mem;

use halocline_core::diagnostic::{Diagnostic, Place, Result};
use halocline_dialects::ir::Comparison;

use super::Parser;
use crate::frontend::{
    language::{
        MAX_HEIGHT,
        lexer::TokenKind,
        syntax::{Expr, ExprKind, Operator, Reference, Subscript, axis_named},
    },
    program::Number,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    Loosest,
    Or,
    And,
    Comparison,
    Sum,
    Product,
    Power,
}

fn operator(text: &str) -> Option<(Operator, Precedence)> {
    let compare = |comparison| (Operator::Compare(comparison), Precedence::Comparison);
    Some(match text {
        "or" => (Operator::Or, Precedence::Or),
        "and" => (Operator::And, Precedence::And),
        "==" => compare(Comparison::Eq),
        "!=" => compare(Comparison::Ne),
        "<" => compare(Comparison::Lt),
        "<=" => compare(Comparison::Le),
        ">" => compare(Comparison::Gt),
        ">=" => compare(Comparison::Ge),
        "+" => (Operator::Add, Precedence::Sum),
        "-" => (Operator::Subtract, Precedence::Sum),
        "*" => (Operator::Multiply, Precedence::Product),
        "/" => (Operator::Divide, Precedence::Product),
        "//" => (Operator::FloorDivide, Precedence::Product),
        "%" => (Operator::Modulo, Precedence::Product),
        "**" => (Operator::Power, Precedence::Power),
        _ => return None,
    })
}

fn node(place: Place, kind: ExprKind<'_>) -> Expr<'_> {
    let kind = Box::new(kind);
    Expr { place, kind }
}

impl<'s> Parser<'s> {
    pub(super) fn expression(&mut self) -> Result<Expr<'s>> {
        self.tighter_than(Precedence::Loosest)
    }

    fn tighter_than(&mut self, floor: Precedence) -> Result<Expr<'s>> {
        let siblings = mem::take(&mut self.height);
        let expression = self.nested(|parser| parser.chain(floor))?;
        self.height = siblings.max(self.height + 1);
        Ok(expression)
    }

    fn chain(&mut self, floor: Precedence) -> Result<Expr<'s>> {
        let mut left = self.operand()?;
        let mut compared = false;
        while let Some((operator, precedence)) = operator(self.peek().text).filter(|o| o.1 > floor)
        {
            let place = self.advance().place;
            let compares = precedence == Precedence::Comparison;
            if mem::replace(&mut compared, compares) && compares {
                let error = Diagnostic::at(place, "comparisons do not chain");
                return Err(error.note("join them with `and`"));
            }
            self.height += 1;
            if self.height > MAX_HEIGHT {
                let message = format!("this expression is more than {MAX_HEIGHT} operations deep");
                return Err(Diagnostic::at(place, message).note("give a part of it a name"));
            }
            // `**` is right-associative, so its right operand may hold another `**`.
            let right = self.tighter_than(precedence.min(Precedence::Product))?;
            left = node(place, ExprKind::Binary(operator, left, right));
        }
        Ok(left)
    }

    fn operand(&mut self) -> Result<Expr<'s>> {
        let token = self.peek();
        let kind = if self.eat("(") {
            let inner = self.expression()?;
            self.expect(")")?;
            return Ok(inner);
        } else if self.eat("+") {
            return self.tighter_than(Precedence::Product);
        } else if self.eat("-") {
            ExprKind::Negate(self.tighter_than(Precedence::Product)?)
        } else if self.eat("not") {
            ExprKind::Not(self.tighter_than(Precedence::And)?)
        } else if self.eat("if") {
            let condition = self.expression()?;
            self.expect("then")?;
            let then = self.expression()?;
            self.expect("else")?;
            ExprKind::Choice([condition, then, self.expression()?])
        } else if self.eat("true") || self.eat("false") {
            ExprKind::Truth(token.text == "true")
        } else if token.kind == TokenKind::Number {
            ExprKind::Number(self.number()?)
        } else if token.kind != TokenKind::Name {
            return Err(self.expected("a value"));
        } else if self.peek_second().text == "(" {
            let name = self.name()?;
            self.advance();
            ExprKind::Call(name, self.list(")", Self::expression)?)
        } else {
            ExprKind::Reference(self.reference()?)
        };
        Ok(node(token.place, kind))
    }

    fn number(&mut self) -> Result<Number> {
        let token = self.advance();
        let real = token.text.parse().ok().filter(|x: &f64| x.is_finite());
        let number = token.text.parse().ok().map(Number::Whole);
        number
            .or(real.map(Number::Real))
            .ok_or_else(|| Diagnostic::at(token.place, "this number is too large for f64"))
    }

    pub(super) fn reference(&mut self) -> Result<Reference<'s>> {
        let name = self.name()?;
        let subscripts = match self.eat("[") {
            true if self.sees("]") => return Err(self.expected("a subscript")),
            true => self.list("]", Self::subscript)?,
            false => Vec::new(),
        };
        Ok(Reference { name, subscripts })
    }

    fn subscript(&mut self) -> Result<Subscript<'s>> {
        let first = self.peek();
        let axis = axis_named(first.text);
        let absolute = axis.is_some() && self.peek_second().text == "=";
        if absolute {
            self.next += 2;
        }
        Ok(Subscript {
            place: first.place,
            axis,
            absolute,
            index: self.expression()?,
            reach: self.eat("within").then(|| self.range()).transpose()?,
        })
    }
}
