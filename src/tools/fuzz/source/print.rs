//! Prints a [`Model`] as `.stencil` source text.

use itertools::{Itertools, chain};

use super::model::{
    Boundary, Condition, Expr, K, Level, Model, Operator, Role, Span, Statement, Subscript,
};

const AXES: [&str; 3] = ["i", "j", "k"];

struct Printer<'m> {
    model: &'m Model,
    /// The definitions of the stencils called so far, which are printed before the main one.
    callees: Vec<String>,
    /// The locals that have been assigned so far, and so exist.
    locals: Vec<usize>,
}

pub fn text(model: &Model) -> String {
    let mut printer = Printer {
        model,
        callees: Vec::new(),
        locals: Vec::new(),
    };
    let fields = model
        .variables
        .iter()
        .positions(|each| each.role != Role::Local)
        .collect_vec();
    let mut lines = Vec::new();
    for (field, axis) in fields
        .iter()
        .map(|&n| &model.variables[n])
        .cartesian_product(0..3)
    {
        let word = match field.boundaries[axis] {
            Boundary::Periodic => "periodic",
            Boundary::ZeroGradient => "zero_gradient",
            Boundary::Nearest => "nearest",
            Boundary::Fixed => continue,
        };
        if field.axes.contains(&axis) {
            lines.push(format!("boundary {word} {} for {}", AXES[axis], field.name));
        }
    }
    lines.extend(model.body.iter().map(|each| printer.statement(each)));
    let program = format!(
        "stencil model({}) {}",
        printer.parameters(&fields, &model.body),
        braces(lines)
    );
    let functions = AXES.map(|x| format!("fn curvature_{x}(q) = q[{x}-1] - 2 * q + q[{x}+1]"));
    chain!(functions, printer.callees, [program]).join("\n") + "\n"
}

fn braces(lines: Vec<String>) -> String {
    let lines = lines.iter().flat_map(|each| each.lines());
    format!(
        "{{\n{}}}",
        lines.map(|line| format!("    {line}\n")).join("")
    )
}

fn level(level: Level, axis: usize) -> String {
    match level {
        Level::Above(distance) => distance.to_string(),
        Level::Below(distance) => format!("n{}-{distance}", AXES[axis]),
    }
}

fn extent(Span(start, end): Span, axis: usize) -> String {
    let [start, end] = [start, end].map(|end| end.map(|end| level(end, axis)).unwrap_or_default());
    format!("{} in {start}..{end}", AXES[axis])
}

impl Printer<'_> {
    fn name(&self, variable: usize) -> &str {
        &self.model.variables[variable].name
    }

    /// Prints a stencil's parameter list. A field is declared `inout` only if `body` assigns it,
    /// because the language refuses it otherwise.
    fn parameters(&self, variables: &[usize], body: &[Statement]) -> String {
        let declared = variables.iter().map(|&n| {
            let variable = &self.model.variables[n];
            let role = match variable.role {
                Role::Out => "out",
                _ if body.iter().any(|each| each.assigns(n)) => "inout",
                _ => "in",
            };
            format!(
                "{role} {}[{}]",
                variable.name,
                variable.axes.iter().map(|&x| AXES[x]).join(", ")
            )
        });
        format!("{}, dt, n: i64", declared.format(", "))
    }

    fn block(&mut self, body: &[Statement]) -> String {
        braces(body.iter().map(|each| self.statement(each)).collect())
    }

    fn statement(&mut self, statement: &Statement) -> String {
        match statement {
            &Statement::Assign(target, ref value) => {
                if self.model.variables[target].role == Role::Local
                    && !self.locals.contains(&target)
                {
                    self.locals.push(target);
                }
                format!("{} = {}", self.name(target), self.expression(value))
            }
            Statement::Add(target, value) => {
                format!("{} += {}", self.name(*target), self.expression(value))
            }
            Statement::Shrink(target, limit) => {
                let (name, limit) = (self.name(*target), self.expression(limit));
                format!("while abs({name}) > abs({limit}) + 1 {{ {name} /= 4 }}")
            }
            Statement::Rotate(ring) => {
                format!("rotate {}", ring.iter().map(|&n| self.name(n)).join(", "))
            }
            Statement::If(condition, [then, otherwise]) => {
                format!(
                    "if {} {} else {}",
                    self.condition(condition),
                    self.block(then),
                    self.block(otherwise)
                )
            }
            Statement::At(axis, span, body) => {
                format!("at {} {}", extent(*span, *axis), self.block(body))
            }
            Statement::Sweep {
                rises,
                levels,
                body,
            } => {
                let word = if *rises { "forward" } else { "backward" };
                format!("{word} {} {}", extent(*levels, K), self.block(body))
            }
            Statement::Twice(body) => format!("for turn in 0..2 {}", self.block(body)),
            Statement::Call(body) => {
                let fields = self
                    .model
                    .variables
                    .iter()
                    .positions(|each| matches!(each.role, Role::In | Role::InOut));
                let passed = chain(fields, self.locals.clone()).collect_vec();
                let parameters = self.parameters(&passed, body);
                let (body, name) = (self.block(body), format!("part{}", self.callees.len()));
                self.callees
                    .push(format!("stencil {name}({parameters}) {body}"));
                format!(
                    "{name}({}, dt, n)",
                    passed.iter().map(|&n| self.name(n)).format(", ")
                )
            }
        }
    }

    fn expression(&self, expr: &Expr) -> String {
        match expr {
            Expr::Literal(value) => value.to_string(),
            Expr::Dt => "dt".to_owned(),
            Expr::Coordinate(axis) => format!("real({})", AXES[*axis]),
            Expr::Read(variable, position) => {
                let subscripts = position.iter().zip(AXES).enumerate();
                let mut subscripts =
                    subscripts.filter_map(|(axis, (subscript, x))| match *subscript {
                        Subscript::Offset(0) => None,
                        Subscript::Offset(distance) => Some(format!("{x}{distance:+}")),
                        Subscript::Fixed(at) => Some(format!("{x} = {}", level(at, axis))),
                        Subscript::Computed => Some(format!("{x} + n within -2..=2")),
                    });
                format!("{}[{}]", self.name(*variable), subscripts.join(", ")).replace("[]", "")
            }
            Expr::Curvature(variable, axis) => {
                format!("curvature_{}({})", AXES[*axis], self.name(*variable))
            }
            Expr::Negate(operand) => format!("(-{})", self.expression(operand)),
            Expr::Binary(operator, operands) => {
                let [a, b] = operands.each_ref().map(|each| self.expression(each));
                match operator {
                    Operator::Add => format!("({a} + {b})"),
                    Operator::Subtract => format!("({a} - {b})"),
                    Operator::Multiply => format!("({a} * {b})"),
                    Operator::Damp => format!("({a} / (abs({b}) + 1))"),
                    Operator::Min => format!("min({a}, {b})"),
                    Operator::Max => format!("max({a}, {b})"),
                }
            }
            Expr::Choice(condition, values) => {
                let [a, b] = values.each_ref().map(|each| self.expression(each));
                format!("(if {} then {a} else {b})", self.condition(condition))
            }
        }
    }

    fn condition(&self, condition: &Condition) -> String {
        match condition {
            Condition::Less([a, b]) => format!("{} < {}", self.expression(a), self.expression(b)),
            Condition::Before(axis, end) => format!("{} < {}", AXES[*axis], level(*end, *axis)),
            Condition::Not(inner) => format!("not ({})", self.condition(inner)),
            Condition::Both(both) => both.iter().map(|each| self.condition(each)).join(" and "),
        }
    }
}
