//! The grammar of operations, in their generic and their custom forms.

use halocline_core::{diagnostic::Result, element::Scalar};

use super::{
    lexer::{Cursor, Token, TokenKind},
    standard::successor,
    syntax::{Attribute, Operation, Region, Type},
};

/// The parser recurses on regions, so their depth is bounded.
const MAX_NESTING: usize = 64;

/// The operations at the top of a file.
pub fn parse(text: &str) -> Result<Vec<Operation<'_>>> {
    let (mut cursor, mut operations) = (Cursor::new(text), Vec::new());
    while cursor.peek().kind != TokenKind::End {
        operations.push(operation(&mut cursor, 0)?);
    }
    Ok(operations)
}

fn operation<'t>(cursor: &mut Cursor<'t>, depth: usize) -> Result<Operation<'t>> {
    let mut results = Vec::new();
    if cursor.peek().kind == TokenKind::Value {
        results = cursor.several(result)?;
        cursor.expect("=")?;
    }
    let is_generic = cursor.peek().kind == TokenKind::Text;
    let kind = if is_generic {
        TokenKind::Text
    } else {
        TokenKind::Word
    };
    let op = Operation {
        name: cursor.take(kind, "an operation")?,
        results,
        operands: Vec::new(),
        operand_types: Vec::new(),
        result_types: Vec::new(),
        attributes: Vec::new(),
        regions: Vec::new(),
    };
    let mut parser = Parser { cursor, op, depth };
    match is_generic {
        true => parser.generic()?,
        false => parser.custom()?,
    }
    parser.skip_location()?;
    Ok(parser.op)
}

/// `%name` or `%name:count`
fn result<'t>(cursor: &mut Cursor<'t>) -> Result<(Token<'t>, usize)> {
    let name = value(cursor)?;
    if !cursor.eat(":") {
        return Ok((name, 1));
    }
    let count = cursor.peek().text.parse::<u16>();
    let count = count.map_err(|_| cursor.unexpected("the number of results"))?;
    cursor.advance();
    Ok((name, count.into()))
}

fn value<'t>(cursor: &mut Cursor<'t>) -> Result<Token<'t>> {
    cursor.take(TokenKind::Value, "a value such as `%0`")
}

/// `%name : type`
fn argument<'t>(cursor: &mut Cursor<'t>) -> Result<(Token<'t>, Type)> {
    let name = value(cursor)?;
    cursor.expect(":")?;
    let ty = cursor.ty()?;
    if cursor.at("{") {
        cursor.dictionary()?;
    }
    Ok((name, ty))
}

/// `%name = %operand`
fn binding<'t>(cursor: &mut Cursor<'t>) -> Result<(Token<'t>, Token<'t>)> {
    let name = value(cursor)?;
    cursor.expect("=")?;
    Ok((name, value(cursor)?))
}

/// Parses the rest of one operation, whose name has been read.
struct Parser<'c, 't> {
    cursor: &'c mut Cursor<'t>,
    op: Operation<'t>,
    depth: usize,
}

impl<'t> Parser<'_, 't> {
    fn generic(&mut self) -> Result<()> {
        self.op.operands = self.cursor.enclosed("()", value)?;
        if self.cursor.eat("(") {
            self.region(Vec::new())?;
            while self.cursor.eat(",") {
                self.region(Vec::new())?;
            }
            self.cursor.expect(")")?;
        }
        self.dictionary()?;
        self.directives(": signature")
    }

    fn custom(&mut self) -> Result<()> {
        match self.op.kind() {
            "module" => self.module(),
            "func" => self.function(),
            "call" => self.directives("@callee ( %* ) {} : signature"),
            "return" | "scf.yield" if self.cursor.peek().kind != TokenKind::Value => Ok(()),
            "return" | "scf.yield" => self.directives("%* : operand-types"),
            "scf.if" => self.branch(),
            "scf.for" => self.counted_loop(),
            "constant" => self.constant(),
            "cmpf" | "cmpi" => self.comparison(),
            "stencil.cast" => self.directives("% bounds attributes : signature"),
            "stencil.load" | "stencil.buffer" => {
                self.directives("% bounds? attributes : signature")
            }
            "stencil.store" => self.directives("% to % bounds attributes : type to type"),
            "stencil.access" => self.directives("% [offset attributes : signature"),
            "stencil.dyn_access" => self.directives("% ( %* ) in [lb : [ub attributes : signature"),
            "stencil.index" => self.directives("#dim [offset attributes : result-types"),
            "stencil.depend" => self.directives("#index [offset attributes : result-types"),
            "stencil.store_result" => self.directives("%* attributes : signature"),
            "stencil.return" if self.cursor.at("unroll") => {
                self.directives("unroll [unroll %* attributes : operand-types")
            }
            "stencil.return" => self.directives("%* attributes : operand-types"),
            "stencil.apply" => self.apply(),
            "stencil.combine" => self.combine(),
            name if successor(name).is_some() => self.arithmetic(),
            _ => Err(super::unknown(&self.op)),
        }
    }

    /// Parses according to `format`, a list of directives like MLIR's declarative assembly format.
    /// `%` is an operand and `%*` any number of them. `#name` is a number, `[name` a list and
    /// `@name` a symbol, each stored as the attribute `name`. Any word not matched below is a
    /// literal token.
    fn directives(&mut self, format: &'static str) -> Result<()> {
        for directive in format.split(' ') {
            let (cursor, op) = (&mut *self.cursor, &mut self.op);
            match directive {
                "%" => op.operands.push(value(cursor)?),
                "%*" if cursor.peek().kind != TokenKind::Value => {}
                "%*" => op.operands.extend(cursor.several(value)?),
                "type" => op.operand_types.push(cursor.ty()?),
                "operand-types" => op.operand_types.extend(cursor.several(Cursor::ty)?),
                "result-types" => op.result_types = cursor.several(Cursor::ty)?,
                "signature" => (op.operand_types, op.result_types) = cursor.signature()?,
                "->?" if cursor.eat("->") => op.result_types = cursor.result_types()?,
                "->?" => {}
                "bounds?" if !cursor.at("(") => {}
                "bounds" | "bounds?" => self.directives("( [lb : [ub )")?,
                "attributes" if cursor.eat("attributes") => {
                    op.attributes.extend(cursor.dictionary()?);
                }
                "attributes" => {}
                "{}" => self.dictionary()?,
                _ => match directive.split_at(1) {
                    ("#", name) => op.attributes.push((name, cursor.number()?)),
                    ("[", name) => op.attributes.push((name, cursor.integers()?)),
                    ("@", name) => {
                        let symbol = cursor.take(TokenKind::Symbol, "a name such as `@main`")?;
                        op.attributes.push((name, Attribute::Text(symbol)));
                    }
                    _ => cursor.expect(directive)?,
                },
            }
        }
        Ok(())
    }

    fn dictionary(&mut self) -> Result<()> {
        if self.cursor.at("{") {
            self.op.attributes.extend(self.cursor.dictionary()?);
        }
        Ok(())
    }

    fn region(&mut self, mut arguments: Vec<(Token<'t>, Type)>) -> Result<()> {
        if self.depth == MAX_NESTING {
            let reason = format!("regions nest more than {MAX_NESTING} deep");
            return Err(self.cursor.peek().error(reason));
        }
        self.cursor.expect("{")?;
        if arguments.is_empty() && self.cursor.peek().kind == TokenKind::Label {
            self.cursor.advance();
            if self.cursor.at("(") {
                arguments = self.cursor.enclosed("()", argument)?;
            }
            self.cursor.expect(":")?;
        }
        let mut operations = Vec::new();
        while !self.cursor.eat("}") {
            if self.cursor.peek().kind == TokenKind::End {
                return Err(self.cursor.unexpected("`}`"));
            }
            operations.push(operation(self.cursor, self.depth + 1)?);
        }
        self.op.regions.push(Region {
            arguments,
            operations,
        });
        Ok(())
    }

    /// Skips a `loc(...)`, since errors should point into the file being read.
    fn skip_location(&mut self) -> Result<()> {
        let mut open = usize::from(self.cursor.eat("loc") && self.cursor.eat("("));
        while open > 0 {
            match self.cursor.peek() {
                end if end.kind == TokenKind::End => return Err(self.cursor.unexpected("`)`")),
                token => {
                    open = open + usize::from(token.text == "(") - usize::from(token.text == ")")
                }
            }
            self.cursor.advance();
        }
        Ok(())
    }

    fn module(&mut self) -> Result<()> {
        if self.cursor.peek().kind == TokenKind::Symbol {
            self.cursor.advance();
        }
        self.directives("attributes")?;
        self.region(Vec::new())
    }

    fn function(&mut self) -> Result<()> {
        let _ = self.cursor.eat("private") || self.cursor.eat("public");
        self.directives("@sym_name")?;
        let (mut arguments, inputs) = (Vec::new(), &mut Vec::new());
        if self.cursor.ahead(1).kind == TokenKind::Value {
            arguments = self.cursor.enclosed("()", argument)?;
            inputs.extend(arguments.iter().map(|argument| argument.1.clone()));
        } else {
            *inputs = self.cursor.enclosed("()", Cursor::ty)?;
        }
        self.directives("->? attributes")?;
        let results = std::mem::take(&mut self.op.result_types);
        let signature = Attribute::Signature(inputs.clone(), results);
        self.op.attributes.push(("type", signature));
        match self.cursor.at("{") {
            true => self.region(arguments),
            false => Ok(()),
        }
    }

    fn branch(&mut self) -> Result<()> {
        self.directives("% ->?")?;
        self.region(Vec::new())?;
        match self.cursor.eat("else") {
            true => self.region(Vec::new())?,
            false => self.op.regions.push(Region::default()),
        }
        self.dictionary()
    }

    fn counted_loop(&mut self) -> Result<()> {
        let mut arguments = vec![(value(self.cursor)?, Type::Scalar(Scalar::Index))];
        self.directives("= % to % step %")?;
        if self.cursor.eat("iter_args") {
            let carried = self.cursor.enclosed("()", binding)?;
            self.cursor.expect("->")?;
            self.op.result_types = self.cursor.result_types()?;
            self.op.operands.extend(carried.iter().map(|pair| pair.1));
            let names = carried.iter().map(|pair| pair.0);
            arguments.extend(names.zip(self.op.result_types.clone()));
        }
        self.region(arguments)?;
        self.dictionary()
    }

    fn constant(&mut self) -> Result<()> {
        self.dictionary()?;
        if !self.cursor.at("true") && !self.cursor.at("false") {
            return self.directives("#value : result-types");
        }
        let truth = Attribute::Literal(self.cursor.advance());
        self.op.attributes.push(("value", truth));
        self.op.result_types = vec![Type::Scalar(Scalar::Bool)];
        match self.cursor.at(":") {
            true => self.directives(": result-types"),
            false => Ok(()),
        }
    }

    fn comparison(&mut self) -> Result<()> {
        let predicate = match self.cursor.peek().kind {
            TokenKind::Text => self.cursor.advance(),
            _ => self.cursor.take(TokenKind::Word, "a predicate")?,
        };
        let predicate = ("predicate", Attribute::Text(predicate));
        self.op.attributes.push(predicate);
        self.op.result_types = vec![Type::Scalar(Scalar::Bool)];
        self.directives(", % , % {} : type")
    }

    /// `%a, %b : type`, `%a : type to type`, or the `%c, %a, %b : i1, type` of a select.
    fn arithmetic(&mut self) -> Result<()> {
        self.directives("%* {} : result-types")?;
        if self.cursor.at("to") {
            self.op.operand_types = std::mem::take(&mut self.op.result_types);
            return self.directives("to result-types");
        }
        self.op.result_types.drain(..self.op.result_types.len() - 1);
        Ok(())
    }

    fn apply(&mut self) -> Result<()> {
        if self.cursor.eat("seq") {
            self.directives("( dim = #seqdim , range = #seqlb to #sequb , dir = #seqdir )")?;
        }
        let mut arguments = Vec::new();
        if self.cursor.at("(") {
            let op = &mut self.op;
            arguments = self.cursor.enclosed("()", |cursor| {
                let (name, operand) = binding(cursor)?;
                cursor.expect(":")?;
                op.operands.push(operand);
                Ok((name, cursor.ty()?))
            })?;
        }
        self.cursor.expect("->")?;
        self.op.result_types = self.cursor.result_types()?;
        self.directives("attributes")?;
        self.region(arguments)?;
        match self.cursor.eat("to") {
            true => self.directives("bounds"),
            false => Ok(()),
        }
    }

    fn combine(&mut self) -> Result<()> {
        self.directives("#dim at #index")?;
        let mut sizes = Vec::new();
        for side in ["lower", "upper", "lowerext", "upperext"] {
            let before = self.op.operands.len();
            if self.cursor.eat(side) {
                self.directives("= ( %*")?;
                if self.cursor.eat(":") && !self.cursor.at(")") {
                    self.directives("operand-types")?;
                }
                self.cursor.expect(")")?;
            }
            sizes.push((self.op.operands.len() - before) as i64);
        }
        let sizes = ("operand_segment_sizes", Attribute::Integers(sizes));
        self.op.attributes.push(sizes);
        self.directives("bounds? attributes : result-types")
    }
}
