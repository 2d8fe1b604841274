//! Statements, regions and ranges.

use halocline_core::diagnostic::{Diagnostic, Result, suggest};

use super::Parser;
use crate::frontend::{
    language::{
        lexer::TokenKind,
        syntax::{Call, Operator, Range, Statement, StatementKind, axis_named},
    },
    program::Order,
};

const ASSIGNMENTS: [(&str, Option<Operator>); 5] = [
    ("=", None),
    ("+=", Some(Operator::Add)),
    ("-=", Some(Operator::Subtract)),
    ("*=", Some(Operator::Multiply)),
    ("/=", Some(Operator::Divide)),
];

const OPENERS: [&str; 12] = [
    "at",
    "forward",
    "backward",
    "if",
    "while",
    "for",
    "var",
    "const",
    "rotate",
    "boundary",
    "alias",
    "temporary",
];

impl<'s> Parser<'s> {
    pub(super) fn block(&mut self) -> Result<Vec<Statement<'s>>> {
        self.expect("{")?;
        let body = self.nested(Self::statements)?;
        self.expect("}")?;
        Ok(body)
    }

    pub(super) fn statements(&mut self) -> Result<Vec<Statement<'s>>> {
        let mut body = Vec::new();
        while !(self.sees("}") || self.sees("return") || self.peek().kind == TokenKind::End) {
            body.push(self.statement()?);
            self.end_of_statement()?;
        }
        Ok(body)
    }

    pub(super) fn end_of_statement(&mut self) -> Result<()> {
        match self.eat(";") || self.peek().starts_line || self.sees("}") {
            true => Ok(()),
            false => Err(self.expected("an operator or the end of the line")),
        }
    }

    fn statement(&mut self) -> Result<Statement<'s>> {
        let pins = self.pins()?;
        let (first, second) = (self.peek(), self.peek_second().text);
        let assigns = second == "[" || ASSIGNMENTS.iter().any(|(sign, _)| *sign == second);
        let kind = if first.kind == TokenKind::Name && second == "(" {
            self.call()?
        } else if assigns || !OPENERS.contains(&first.text) {
            self.assignment()?
        } else {
            match self.advance().text {
                "if" => self.conditional()?,
                "while" => StatementKind::While(self.expression()?, self.block()?),
                "for" => {
                    let counter = self.name()?;
                    self.expect("in")?;
                    StatementKind::For(counter, self.range()?, self.block()?)
                }
                "var" => {
                    let declaration = self.declaration()?;
                    let value = self.eat("=").then(|| self.expression()).transpose()?;
                    StatementKind::Var(declaration, value)
                }
                "temporary" => StatementKind::Temporary(self.declaration()?),
                "const" => {
                    let (name, value) = self.constant()?;
                    StatementKind::Const(name, value)
                }
                "rotate" => StatementKind::Rotate(self.several(Self::name)?),
                "boundary" => {
                    let rule = "`boundary` stands at the start of a stencil, before its statements";
                    return Err(Diagnostic::at(first.place, rule));
                }
                "alias" => {
                    let rule = "`alias` stands at the start of a stencil, after any `boundary`";
                    return Err(Diagnostic::at(first.place, rule));
                }
                "forward" => self.region(Some(Order::Forward))?,
                "backward" => self.region(Some(Order::Backward))?,
                _ => self.region(None)?,
            }
        };
        let place = first.place;
        Ok(Statement { place, pins, kind })
    }

    fn call(&mut self) -> Result<StatementKind<'s>> {
        let name = self.name()?;
        self.expect("(")?;
        let mut labelled = false;
        let arguments = self.list(")", |parser| {
            let mut label = None;
            if parser.peek_second().text == "=" {
                (label, labelled) = (Some(parser.name()?), true);
                parser.advance();
            } else if labelled {
                let rule = "arguments by position come before those by name";
                return Err(Diagnostic::at(parser.peek().place, rule));
            }
            Ok((label, parser.expression()?))
        })?;
        if ASSIGNMENTS.iter().any(|(sign, _)| self.sees(sign)) {
            let error = Diagnostic::at(name.place, "a call cannot be assigned");
            return Err(error.note("subscripts stand in square brackets"));
        }
        Ok(StatementKind::Call(Call { name, arguments }))
    }

    fn assignment(&mut self) -> Result<StatementKind<'s>> {
        if self.peek().kind != TokenKind::Name {
            return Err(self.expected("a statement"));
        }
        let target = self.reference()?;
        match ASSIGNMENTS.into_iter().find(|(sign, _)| self.eat(sign)) {
            Some((_, operator)) => Ok(StatementKind::Assign(target, operator, self.expression()?)),
            None => Err(suggest(self.expected("`=`"), target.name.text, OPENERS)),
        }
    }

    fn conditional(&mut self) -> Result<StatementKind<'s>> {
        let (condition, then) = (self.expression()?, self.block()?);
        let otherwise = match self.eat("else") {
            true if self.sees("if") => vec![self.nested(Self::statement)?],
            true => self.block()?,
            false => Vec::new(),
        };
        Ok(StatementKind::If(condition, [then, otherwise]))
    }

    fn region(&mut self, order: Option<Order>) -> Result<StatementKind<'s>> {
        let mut ranges = Vec::<(usize, Range)>::new();
        let mut more = order.is_none() || !self.sees("{");
        while more {
            let name = self.peek();
            let axis = axis_named(name.text).ok_or_else(|| self.expected("`i`, `j` or `k`"))?;
            if ranges.iter().any(|(earlier, _)| *earlier == axis) {
                let message = format!("`{}` already has a range here", name.text);
                return Err(Diagnostic::at(name.place, message));
            }
            self.advance();
            ranges.push((axis, self.coordinates()?));
            more = self.eat(",");
        }
        Ok(StatementKind::Region(order, ranges, self.block()?))
    }

    /// Parses what follows an axis name in a region: `= 0` or `in 1..nk`.
    fn coordinates(&mut self) -> Result<Range<'s>> {
        if self.eat("in") {
            return self.range();
        }
        if !self.eat("=") {
            return Err(self.expected("`=` or `in`"));
        }
        let only = self.expression()?;
        if self.sees("..") || self.sees("..=") {
            return Err(self.expected("`{`").note("a range follows `in`, not `=`"));
        }
        Ok(Range {
            place: only.place,
            start: Some(only.clone()),
            end: Some(only),
            inclusive: true,
        })
    }

    pub(super) fn range(&mut self) -> Result<Range<'s>> {
        let place = self.peek().place;
        let open = self.sees("..") || self.sees("..=");
        let start = (!open).then(|| self.expression()).transpose()?;
        let inclusive = self.eat("..=");
        if !inclusive {
            self.expect("..")?;
        }
        let open = !inclusive && ["{", ",", "]"].iter().any(|next| self.sees(next));
        Ok(Range {
            place,
            start,
            end: (!open).then(|| self.expression()).transpose()?,
            inclusive,
        })
    }
}
