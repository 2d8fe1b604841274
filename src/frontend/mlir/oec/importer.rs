//! Builds current MLIR from parsed OEC operations. This file handles SSA names, regions and the
//! operations of upstream dialects.

use std::collections::HashMap;

use halocline_core::{
    diagnostic::Result,
    element::Scalar,
    geometry::{Axes, Bounds},
};
use halocline_dialects::{
    ir::{
        Attribute, Builder, Function, Op, Rewriter, Type, Value,
        ops::{arith, func, scf},
    },
    stencil::Grid,
};
use itertools::Itertools;

use super::{
    lexer::Token,
    standard,
    syntax::{self, Operation, Region},
};

/// The results that one SSA name stands for (several for `%0:2`), each with its type as written.
type Named<'a> = Vec<(Value<'a>, syntax::Type)>;

pub struct Importer<'r, 'a, 't> {
    rewriter: &'r Rewriter<'a>,
    /// The SSA names of each visible region, outermost first.
    scopes: Vec<HashMap<&'t str, Named<'a>>>,
    /// The state arguments of the sweep being built. Empty outside a `seq` apply.
    pub(super) states: Vec<Value<'a>>,
}

/// The axes that an OEC type has. A size of 0 masks an axis out, as in `?x?x0xf64`.
pub fn axes_of(sizes: &[Option<i64>]) -> Axes {
    sizes.iter().positions(|&size| size != Some(0)).collect()
}

impl<'r, 'a, 't> Importer<'r, 'a, 't> {
    pub fn new(rewriter: &'r Rewriter<'a>) -> Self {
        Self {
            rewriter,
            scopes: vec![HashMap::new()],
            states: Vec::new(),
        }
    }

    pub fn operations(&mut self, builder: Builder<'a>, ops: &[Operation<'t>]) -> Result<()> {
        for op in ops {
            let builder = builder.at(builder.context().location(op.name.place));
            let operands = self.operands(op)?;
            let results = self.operation(builder, op, &operands)?;
            let named: usize = op.results.iter().map(|result| result.1).sum();
            if named != results.len() && named > 0 {
                let count = results.len();
                return Err(op.error(format!("has {count} results, but {named} are named")));
            }
            let mut results = results.into_iter().zip(op.result_types.iter().cloned());
            for &(name, count) in &op.results {
                self.define(name, results.by_ref().take(count).collect())?;
            }
        }
        Ok(())
    }

    /// Imports a region's operations, with its block arguments bound to `arguments`.
    pub(super) fn region(
        &mut self,
        builder: Builder<'a>,
        region: &Region<'t>,
        arguments: &[Value<'a>],
    ) -> Result<()> {
        self.scopes.push(HashMap::new());
        for ((name, ty), &value) in region.arguments.iter().zip(arguments) {
            self.define(*name, vec![(value, ty.clone())])?;
        }
        self.operations(builder, &region.operations)?;
        self.scopes.pop();
        Ok(())
    }

    /// Imports a region that is isolated from above: it sees no SSA names from outside.
    pub(super) fn isolated_region(
        &mut self,
        builder: Builder<'a>,
        region: &Region<'t>,
        arguments: &[Value<'a>],
    ) -> Result<()> {
        let outside = std::mem::take(&mut self.scopes);
        self.region(builder, region, arguments)?;
        self.scopes = outside;
        Ok(())
    }

    pub(super) fn rewriter(&self) -> &'r Rewriter<'a> {
        self.rewriter
    }

    /// Converts an OEC type to the current dialect. OEC's types have sizes but no origin, so the
    /// bounds start at 0.
    pub(super) fn ty(&self, builder: Builder<'a>, ty: &syntax::Type) -> Type<'a> {
        match *ty {
            syntax::Type::Result(element) if self.states.is_empty() => {
                builder.ty(element).into_result()
            }
            syntax::Type::Scalar(element) | syntax::Type::Result(element) => builder.ty(element),
            syntax::Type::Grid {
                is_field,
                ref sizes,
                element,
            } => {
                let axes = axes_of(sizes);
                let upper: Option<Vec<i64>> = axes.iter().map(|axis| sizes[axis]).collect();
                let bounds = upper.map(|upper| Bounds::on(axes, &[], &upper));
                let temp = Grid::temp(axes, builder.ty(element)).with_bounds(bounds);
                Grid { is_field, ..temp }.ty()
            }
        }
    }

    fn types<'s>(
        &self,
        builder: Builder<'a>,
        types: impl IntoIterator<Item = &'s syntax::Type>,
    ) -> Vec<Type<'a>> {
        types.into_iter().map(|ty| self.ty(builder, ty)).collect()
    }

    fn define(&mut self, name: Token<'t>, values: Named<'a>) -> Result<()> {
        if self
            .scopes
            .iter()
            .any(|scope| scope.contains_key(name.text))
        {
            return Err(name.error(format!("`{}` is defined twice", name.text)));
        }
        let scope = self.scopes.last_mut().expect("there is a scope");
        scope.insert(name.text, values);
        Ok(())
    }

    fn operands(&self, op: &Operation) -> Result<Vec<Value<'a>>> {
        let mut stated = op.operand_types.iter();
        let resolve = |token: &Token| {
            let (name, number) = token.text.split_once('#').unwrap_or((token.text, "0"));
            let named = self.scopes.iter().find_map(|scope| scope.get(name));
            let found = named.and_then(|values| values.get(number.parse::<usize>().ok()?));
            let undefined = || token.error(format!("`{}` is not defined here", token.text));
            let (value, ty) = found.ok_or_else(undefined)?;
            match stated.next().is_none_or(|stated| stated.is_like(ty)) {
                true => Ok(*value),
                false => Err(token.error(format!(
                    "`{}` is used with another type than its own, {}",
                    token.text,
                    value.ty()
                ))),
            }
        };
        op.operands.iter().map(resolve).collect()
    }

    fn operation(
        &mut self,
        builder: Builder<'a>,
        op: &Operation<'t>,
        operands: &[Value<'a>],
    ) -> Result<Vec<Value<'a>>> {
        let context = builder.context();
        let results = self.types(builder, &op.result_types);
        let start = |name: &str| builder.op(name).operands(operands).results(&results);
        let built = match op.kind() {
            "module" => {
                let mut regions = op.regions.iter();
                regions.try_for_each(|region| self.isolated_region(builder, region, &[]))?;
                return Ok(Vec::new());
            }
            "module_terminator" => return Ok(Vec::new()),
            "func" => self.function(builder, op)?,
            "return" => start(func::RETURN).build(),
            "call" => {
                let callee = context.symbol(op.text("callee")?);
                start(func::CALL).attribute("callee", callee).build()
            }
            "scf.yield" => start(scf::YIELD).build(),
            name @ ("scf.if" | "scf.for") => {
                let built = start(name).regions(op.regions.len()).build();
                self.control_regions(builder, op, built)?;
                built
            }
            "constant" => return Ok(vec![builder.constant(standard::constant(context, op)?)]),
            name @ ("cmpf" | "cmpi") => {
                let predicate = context.integer(standard::predicate(op)?, Scalar::I64);
                let comparison = start(if name == "cmpf" {
                    arith::CMPF
                } else {
                    arith::CMPI
                });
                comparison.attribute("predicate", predicate).build()
            }
            name if name.starts_with("stencil.") => return self.stencil(builder, op, operands),
            name => start(&standard::successor(name).ok_or_else(|| super::unknown(op))?).build(),
        };
        Ok(built.results())
    }

    fn function(&mut self, builder: Builder<'a>, op: &Operation<'t>) -> Result<Op<'a>> {
        let context = builder.context();
        let Some(syntax::Attribute::Signature(inputs, results)) = op.attribute("type") else {
            return Err(op.error("needs a `type`"));
        };
        let (inputs, results) = (self.types(builder, inputs), self.types(builder, results));
        let body = op.regions.first().filter(|r| !r.operations.is_empty());
        let is_program = op.attribute("stencil.program").map(|_| context.unit());
        let ty = Attribute::from(context.function(&inputs, &results));
        let visibility = body.is_none().then(|| context.string("private"));
        let built = builder
            .op(func::FUNC)
            .attribute("sym_name", context.string(op.text("sym_name")?))
            .attribute("function_type", ty)
            .attribute("sym_visibility", visibility)
            .attribute("stencil.program", is_program)
            .regions(1)
            .build();
        if let Some(region) = body {
            let inside = builder.add_block(built, 0, &inputs);
            self.isolated_region(inside, region, &inside.block().arguments())?;
            // Update the function type: the returned temps have real bounds, where OEC's signature
            // had only sizes.
            let returned = inside.block().yielded();
            if returned.len() == results.len() && returned.iter().any(|v| v.ty().is_temp()) {
                let function = Function::of(built).expect("it has a body");
                function.refresh_type(self.rewriter);
            }
        }
        Ok(built)
    }

    fn control_regions(
        &mut self,
        builder: Builder<'a>,
        op: &Operation<'t>,
        built: Op<'a>,
    ) -> Result<()> {
        for (number, region) in op.regions.iter().enumerate() {
            if number > 0 && region.operations.is_empty() {
                continue;
            }
            let mut types = self.types(builder, region.arguments.iter().map(|each| &each.1));
            // Loop-carried values take the types of their initial operands, which have the real
            // bounds.
            let carried = built.operands().into_iter().skip(3).zip(built.results());
            for (ty, (operand, result)) in types.iter_mut().skip(1).zip(carried) {
                if operand.ty().as_grid().is_some() {
                    *ty = operand.ty();
                    self.rewriter.set_type(result, *ty);
                }
            }
            let inside = builder.add_block(built, number, &types);
            self.region(inside, region, &inside.block().arguments())?;
            if inside.block().terminator().is_none() {
                inside.scf_yield(&[]);
            }
        }
        Ok(())
    }
}
