//! Prints the expressions of a stage's body as MLIR.

use halocline_core::element::Scalar;
use halocline_dialects::ir::ops::{arith, math};
use itertools::Itertools;

use super::{NEVER, SsaValue, list, names, stage::Body};
use crate::tools::fuzz::tree::{Expr, ExprKind, Grid, Id};

impl Body<'_, '_> {
    /// Prints a value that an apply returns, as a `!stencil.result` if the expression needs one.
    pub fn result(&mut self, expr: &Expr) -> Option<SsaValue> {
        match is_wrapped(expr) {
            true => self.wrapped(expr),
            false => self.value(expr),
        }
    }

    fn wrapped(&mut self, expr: &Expr) -> Option<SsaValue> {
        let ty = format!("!stencil.result<{}>", expr.ty);
        let value = match (&expr.kind, &expr.operands[..]) {
            (ExprKind::If, [test, then, otherwise]) if is_wrapped(expr) => {
                return self.branch(test, [then, otherwise], ty, Self::wrapped);
            }
            (ExprKind::Op(arith::SELECT), [test, a, b]) if is_wrapped(expr) => {
                let operands = [self.value(test)?, self.wrapped(a)?, self.wrapped(b)?];
                return Some(self.define(format!("arith.select {} : {ty}", names(&operands)), ty));
            }
            (ExprKind::Empty, _) => String::new(),
            (ExprKind::Stored, [value]) => self.value(value)?.name + " ",
            _ => self.value(expr)?.name + " ",
        };
        Some(self.define(format!("stencil.store_result {value}: {ty}"), ty))
    }

    pub fn value(&mut self, expr: &Expr) -> Option<SsaValue> {
        let (ty, operands) = (expr.ty, &expr.operands[..]);
        let operation = match (&expr.kind, operands) {
            (&ExprKind::Constant(value), _) => return Some(self.constant(ty, &literal(ty, value))),
            (&ExprKind::Special(value), _) => return Some(self.constant(ty, &bits(ty, value))),
            (&ExprKind::Coordinate(axis, mark), _) => {
                let value = mark.resolve(self.printer.tree.domain[axis]);
                return self.value(&Expr::constant(ty, value));
            }
            (ExprKind::Scalar(id), _) => {
                self.printer.tree.scalars.get(id)?;
                return Some(self.capture(named(format!("%s{id}"), ty)));
            }
            (ExprKind::Never, _) => {
                self.printer.uses_never = true;
                return Some(self.capture(named(format!("%{NEVER}"), ty)));
            }
            (ExprKind::Variable(id), _) => return self.visible.variables.get(id).cloned(),
            (ExprKind::Hoisted, [value]) => return self.hoisted(value),
            (ExprKind::If, [test, then, otherwise]) => {
                return self.branch(test, [then, otherwise], ty.to_string(), Self::value);
            }
            (&ExprKind::For(value, counter), [trips, first, next]) => {
                return self.for_loop([value, counter], trips, first, next);
            }
            (&ExprKind::While(value, counter), [trips, first, next, test]) => {
                return self.while_loop([value, counter], trips, first, next, test);
            }
            (&ExprKind::Convert { unsigned }, [value]) => {
                let named = self.value(value)?;
                return Some(self.convert(named, value.ty, ty, unsigned));
            }
            (&ExprKind::Index(axis, distance), _) => {
                let offset = self
                    .axes
                    .iter()
                    .map(|each| distance * i64::from(each == axis));
                format!("stencil.index {axis} <{}>", list(&offset.collect_vec()))
            }
            (ExprKind::Read(..) | ExprKind::Gather(..), _) => {
                let (prefix, place) = self.place(expr)?;
                format!("stencil.{prefix}access {place}")
            }
            (ExprKind::Bitcast, [value]) => {
                format!(
                    "arith.bitcast {} : {} to {ty}",
                    self.number(value)?.name,
                    value.ty
                )
            }
            (ExprKind::Op(math::COPYSIGN), [size, sign]) => {
                let operands = [self.value(size)?, self.number(sign)?];
                format!("math.copysign {} : {ty}", names(&operands))
            }
            (ExprKind::Op(name), [.., last]) => {
                format!("{name} {} : {}", self.values(operands)?, last.ty)
            }
            (ExprKind::Compare(predicate), [first, _]) => {
                let class = if first.ty.is_float() { 'f' } else { 'i' };
                format!(
                    "arith.cmp{class} {predicate}, {} : {}",
                    self.values(operands)?,
                    first.ty
                )
            }
            (ExprKind::Routine(name), _) => {
                format!("stencil.math \"{name}\"({}) : {ty}", self.values(operands)?)
            }
            _ => return None,
        };
        Some(self.define(operation, ty))
    }

    /// Prints the location that `read` accesses, in the syntax shared by reads and writes. Returns
    /// the prefix of the operation's name (`dyn_` for computed indices, otherwise empty) and that
    /// text.
    pub fn place(&mut self, read: &Expr) -> Option<(&'static str, String)> {
        let (ExprKind::Read(grid, _) | ExprKind::Gather(grid, _)) = &read.kind else {
            return None;
        };
        let outer = match grid {
            Grid::Temp(id) => Some(self.printer.temp(*id)?),
            Grid::Field(view) => Some(self.printer.view(view)?),
            Grid::State(_) => None,
        };
        let (SsaValue { name, ty }, shape) = match grid {
            Grid::State(id) => self.states.get(id)?.clone(),
            _ => (self.capture(outer?), self.printer.tree.shape(grid)?),
        };
        let (indices, axes) = (self.values(&read.operands)?, shape.axes);
        match &read.kind {
            ExprKind::Read(_, offset) => {
                let entry = |axis: usize| match axes.contains(axis) {
                    true => offset[axis].to_string(),
                    false => "_".to_owned(),
                };
                let entries = (0..=self.axes.iter().last()?).map(entry).join(", ");
                let data = (!indices.is_empty()).then(|| format!(" data[{indices}]"));
                Some((
                    "",
                    format!("{name}[{entries}]{} : {ty}", data.unwrap_or_default()),
                ))
            }
            ExprKind::Gather(_, reach) => {
                let [lo, hi] = [reach.lo, reach.hi].map(|corner| list(&axes.pick(corner)));
                let mut range = format!("<{lo}> : <{hi}>");
                let absolute = axes
                    .iter()
                    .filter(|&axis| reach.absolute[axis])
                    .collect_vec();
                if !absolute.is_empty() {
                    range += &format!(" absolute {absolute:?}");
                }
                Some(("dyn_", format!("{name}[{indices}] in {range} : {ty}")))
            }
            _ => None,
        }
    }

    fn define(&mut self, operation: String, ty: impl ToString) -> SsaValue {
        let name = self.printer.fresh();
        self.lines.push(format!("{name} = {operation}"));
        named(name, ty)
    }

    fn values(&mut self, exprs: &[Expr]) -> Option<String> {
        let values: Option<Vec<_>> = exprs.iter().map(|expr| self.value(expr)).collect();
        Some(names(&values?))
    }

    fn constant(&mut self, ty: Scalar, literal: &str) -> SsaValue {
        let operation = format!("arith.constant {literal} : {ty}");
        if let Some(name) = self.visible.constants.get(&operation) {
            return named(name.clone(), ty);
        }
        let value = self.define(operation.clone(), ty);
        self.visible.constants.insert(operation, value.name.clone());
        value
    }

    /// Prints `expr` with NaN replaced by 1.0, for operations that inspect its bits. The sign and
    /// payload of a NaN differ between targets.
    fn number(&mut self, expr: &Expr) -> Option<SsaValue> {
        let (value, ty) = (self.value(expr)?, expr.ty);
        if !ty.is_float() {
            return Some(value);
        }
        let is_nan = self.define(format!("math.isnan {} : {ty}", value.name), Scalar::Bool);
        let operands = [is_nan, self.constant(ty, "1.0"), value];
        Some(self.define(format!("arith.select {} : {ty}", names(&operands)), ty))
    }

    fn convert(&mut self, value: SsaValue, from: Scalar, to: Scalar, unsigned: bool) -> SsaValue {
        let sign = if unsigned { "ui" } else { "si" };
        let has_index = from == Scalar::Index || to == Scalar::Index;
        let widens = from.bits() < to.bits();
        let operation = match (from.is_float(), to.is_float()) {
            _ if from == to => return value,
            (true, true) => (if widens { "extf" } else { "truncf" }).to_owned(),
            (false, false) if has_index => {
                format!("index_cast{}", if unsigned { sign } else { "" })
            }
            (false, false) if widens => format!("ext{sign}"),
            (false, false) => "trunci".to_owned(),
            _ if has_index => {
                let between = self.convert(value, from, Scalar::I64, unsigned);
                return self.convert(between, Scalar::I64, to, unsigned);
            }
            (true, false) => format!("fpto{sign}"),
            (false, true) => format!("{sign}tofp"),
        };
        self.define(
            format!("arith.{operation} {} : {from} to {to}", value.name),
            to,
        )
    }

    /// Prints an operation on scalars before the stage, and passes its result in as an input.
    fn hoisted(&mut self, expr: &Expr) -> Option<SsaValue> {
        let (ExprKind::Op(name), ty) = (&expr.kind, expr.ty) else {
            return None;
        };
        let operands = expr.operands.iter().map(|operand| match operand.kind {
            ExprKind::Scalar(id) => self
                .printer
                .tree
                .scalars
                .get(&id)
                .map(|_| format!("%s{id}")),
            ExprKind::Constant(n) => Some(
                self.printer
                    .define(format!("arith.constant {} : {ty}", literal(ty, n))),
            ),
            _ => None,
        });
        let operands = operands.collect::<Option<Vec<_>>>()?.join(", ");
        let outer = self.printer.define(format!("{name} {operands} : {ty}"));
        Some(self.capture(named(outer, ty)))
    }

    fn branch(
        &mut self,
        test: &Expr,
        sides: [&Expr; 2],
        ty: String,
        print: fn(&mut Self, &Expr) -> Option<SsaValue>,
    ) -> Option<SsaValue> {
        let (test, name) = (self.value(test)?.name, self.printer.fresh());
        let openings = [
            format!("{name} = scf.if {test} -> ({ty})"),
            "} else".to_owned(),
        ];
        for (opening, side) in openings.into_iter().zip(sides) {
            let value = self.region(opening, |body| print(body, side))?;
            self.lines.push(format!("scf.yield {} : {ty}", value.name));
        }
        self.close();
        Some(SsaValue { name, ty })
    }

    /// Prints `expr` inside a loop's region, with the variables `ids` (the carried value and the
    /// counter) bound to `arguments`.
    fn trip(
        &mut self,
        opening: String,
        ids: [Id; 2],
        arguments: &[SsaValue; 2],
        expr: &Expr,
    ) -> Option<String> {
        self.region(opening, |body| {
            body.visible
                .variables
                .extend(ids.into_iter().zip(arguments.clone()));
            Some(body.value(expr)?.name)
        })
    }

    fn loop_arguments(&mut self, ty: Scalar) -> [SsaValue; 2] {
        [ty, Scalar::Index].map(|ty| named(self.printer.fresh(), ty))
    }

    /// Prints the lower bound, upper bound and step of a loop, limiting it to three iterations.
    fn loop_limits(&mut self, trips: &Expr) -> Option<[String; 3]> {
        let mut trips = trips.clone();
        if !matches!(trips.kind, ExprKind::Constant(..=3)) {
            let mask = Expr::constant(Scalar::Index, 3);
            trips = Expr::new(Scalar::Index, ExprKind::Op(arith::ANDI), [trips, mask]);
        }
        let [zero, one] = ["0", "1"].map(|literal| self.constant(Scalar::Index, literal).name);
        Some([zero, self.value(&trips)?.name, one])
    }

    fn for_loop(
        &mut self,
        ids: [Id; 2],
        trips: &Expr,
        first: &Expr,
        next: &Expr,
    ) -> Option<SsaValue> {
        let ([zero, trips, one], ty) = (self.loop_limits(trips)?, first.ty);
        let (first, name) = (self.value(first)?.name, self.printer.fresh());
        let arguments = self.loop_arguments(ty);
        let [value, counter] = arguments.each_ref().map(|argument| &argument.name);
        let opening = format!(
            "{name} = scf.for {counter} = {zero} to {trips} step {one} iter_args({value} = {first}) -> ({ty})"
        );
        let next = self.trip(opening, ids, &arguments, next)?;
        self.lines.push(format!("scf.yield {next} : {ty}"));
        self.close();
        Some(named(name, ty))
    }

    fn while_loop(
        &mut self,
        ids: [Id; 2],
        trips: &Expr,
        first: &Expr,
        next: &Expr,
        test: &Expr,
    ) -> Option<SsaValue> {
        let ([zero, trips, one], ty) = (self.loop_limits(trips)?, first.ty);
        let (first, results) = (self.value(first)?.name, self.loop_arguments(ty));
        let (arguments, types) = (self.loop_arguments(ty), format!("{ty}, index"));
        let [value, counter] = arguments.each_ref().map(|argument| &argument.name);

        let opening = format!(
            "{} = scf.while ({value} = {first}, {counter} = {zero}) : ({types}) -> ({types})",
            names(&results)
        );
        let test = self.trip(opening, ids, &arguments, test)?;
        let early = self
            .define(
                format!("arith.cmpi slt, {counter}, {trips} : index"),
                Scalar::Bool,
            )
            .name;
        let both = self
            .define(format!("arith.andi {test}, {early} : i1"), Scalar::Bool)
            .name;
        self.lines.push(format!(
            "scf.condition({both}) {value}, {counter} : {types}"
        ));

        let label = self.lines.len() + 1;
        let next = self.trip("} do".to_owned(), ids, &arguments, next)?;
        self.lines
            .insert(label, format!("^trip({value}: {ty}, {counter}: index):"));
        let later = self
            .define(
                format!("arith.addi {counter}, {one} : index"),
                Scalar::Index,
            )
            .name;
        self.lines
            .push(format!("scf.yield {next}, {later} : {types}"));
        self.close();
        results.into_iter().next()
    }
}

fn named(name: String, ty: impl ToString) -> SsaValue {
    let ty = ty.to_string();
    SsaValue { name, ty }
}

/// Whether `expr` has the type `!stencil.result` instead of a plain scalar type.
fn is_wrapped(expr: &Expr) -> bool {
    match expr.kind {
        ExprKind::Empty | ExprKind::Stored => true,
        ExprKind::If | ExprKind::Op(arith::SELECT) => expr.operands[1..].iter().any(is_wrapped),
        _ => false,
    }
}

fn literal(ty: Scalar, value: i64) -> String {
    let spare = 64 - ty.bits();
    match ty {
        Scalar::F32 | Scalar::F64 => format!("{:.2}", value as f64 / 4.0),
        Scalar::Bool => (value & 1).to_string(),
        _ => (value << spare >> spare).to_string(),
    }
}

fn bits(ty: Scalar, value: f64) -> String {
    match ty {
        Scalar::F32 => format!("{:#010x}", (value as f32).to_bits()),
        _ => format!("{:#018x}", value.to_bits()),
    }
}
