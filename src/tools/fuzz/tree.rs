//! A fuzzed program as plain data, which is easier than IR to generate, vary and reduce.
//!
//! Coordinates are relative to the edges of the domain, and fields get their bounds only later,
//! from what the program accesses. Most edits to a valid tree therefore leave it valid.

use std::collections::BTreeMap;

use halocline_core::{
    element::Scalar,
    geometry::{Axes, Bounds, Point},
};
use halocline_dialects::stencil::BoundaryRule;

/// The identifier of a field, scalar, temp, state or variable.
pub type Id = usize;

#[derive(Clone, Debug, Default)]
pub struct Tree {
    pub domain: Point,
    pub fields: BTreeMap<Id, Field>,
    pub scalars: BTreeMap<Id, Scalar>,
    pub temps: BTreeMap<Id, Temp>,
    pub ops: Vec<OuterOp>,
    /// Whether all fields with the same axes get the same bounds. Otherwise each gets the smallest
    /// bounds that cover its accesses.
    pub shares_halos: bool,
}

/// The type of a field or temp, without its bounds.
#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    pub axes: Axes,
    pub element: Scalar,
    pub data: Vec<i64>,
}

#[derive(Clone, Debug)]
pub struct Field {
    pub shape: Shape,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Argument,
    /// An argument with unknown bounds, which a `stencil.cast` gives its bounds.
    Cast,
    /// A memref argument, accessed through `stencil.external_load` and `stencil.external_store`.
    Memref,
    Allocated,
    /// Allocated inside the function, and copied to a memref argument at the end.
    Exported,
}

#[derive(Clone, Debug)]
pub struct Temp {
    pub shape: Shape,
    pub buffered: bool,
}

/// A reference to a field, or to one component of its data dimensions.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub field: Id,
    pub component: Option<Vec<i64>>,
    /// Whether to refer to the field's original SSA value, even where a time loop carries the field
    /// and may have rotated another into its place.
    pub original: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Grid {
    Temp(Id),
    Field(View),
    State(Id),
}

/// A coordinate relative to the domain: `Start(d)` is `d`, and `End(d)` is `size + d`. The last
/// point is therefore `End(-1)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    Start(i64),
    End(i64),
}

pub type Span = [Mark; 2];
pub const WHOLE: Span = [Mark::Start(0), Mark::End(0)];

/// A box, as a range along each axis. [`Tree::bounds`] widens an empty range to one point.
pub type Area = [Span; 3];

/// An operation outside the stage bodies: directly in the function, or in a time loop.
#[derive(Clone, Debug)]
pub enum OuterOp {
    Load(Id, View),
    Store(Id, View, Area),
    Apply(Apply),
    Sweep(Sweep),
    Combine(Combine),
    /// A `stencil.boundary`: its result, its operand, and the lower and upper rule for each axis.
    Boundary(Id, Id, [[BoundaryRule; 2]; 3]),
    Loop(TimeLoop),
}

#[derive(Clone, Debug)]
pub struct Apply {
    pub statements: Vec<Statement>,
    pub outputs: Vec<(Grid, Expr)>,
    /// The explicit bounds of the apply, which it has only if its outputs are fields.
    pub area: Option<Area>,
    pub schedule: Schedule,
}

#[derive(Clone, Debug)]
pub struct Sweep {
    pub axis: usize,
    pub states: Vec<State>,
    pub runs: Vec<Run>,
    pub area: Option<Area>,
    pub schedule: Schedule,
}

/// The schedule attributes of a stage, such as `stencil.tile`, with their values.
pub type Schedule = Vec<(&'static str, Point)>;

#[derive(Clone, Debug)]
pub struct State {
    pub id: Id,
    pub output: Grid,
    pub init: Option<Id>,
}

/// A `stencil.levels` operation: one range of a sweep's levels, and the phases run at each level.
#[derive(Clone, Debug)]
pub struct Run {
    pub backward: bool,
    pub levels: Span,
    pub phases: Vec<Vec<Statement>>,
}

#[derive(Clone, Debug)]
pub struct Combine {
    pub axis: usize,
    pub at: Mark,
    /// Each result temp, with its lower and upper operand. One of the two may be missing.
    pub results: Vec<(Id, [Option<Id>; 2])>,
}

#[derive(Clone, Debug)]
pub struct TimeLoop {
    pub count: i64,
    pub carried: Vec<Id>,
    /// The number of positions by which the carried fields rotate after each iteration.
    pub rotation: usize,
    pub ops: Vec<OuterOp>,
}

#[derive(Clone, Debug)]
pub enum Statement {
    Let(Id, Expr),
    /// `Write(place, value)` writes `value` to a state. `place` is a read of the target element.
    Write(Expr, Expr),
    If(Expr, Vec<Statement>, Vec<Statement>),
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub ty: Scalar,
    pub kind: ExprKind,
    pub operands: Vec<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ExprKind {
    /// A constant. An integer wraps to the width of its type; a float counts quarters, so 6 means
    /// 1.5.
    Constant(i64),
    /// A float constant given directly, for values such as -0, subnormals, infinities and NaN.
    Special(f64),
    Coordinate(usize, Mark),
    /// `Index(axis, offset)` is the current point's coordinate along `axis`, plus `offset`.
    Index(usize, i64),
    Scalar(Id),
    Variable(Id),
    /// A condition that is always false at run time. It is a function argument, so the compiler
    /// cannot fold it.
    Never,
    /// The value of its operand, a scalar expression, computed before the stage and passed in.
    Hoisted,
    /// A read at a fixed offset. The operands are the data indices.
    Read(Grid, Point),
    /// A read at computed indices. The operands are an index for each axis, then the data indices.
    Gather(Grid, Reach),
    /// The named MLIR operation, printed as `name operands : type` with the type of its last
    /// operand.
    Op(&'static str),
    Compare(&'static str),
    Routine(&'static str),
    Convert {
        unsigned: bool,
    },
    Bitcast,
    If,
    /// `For(value, counter)` is an `scf.for` that binds these two variables. The operands are the
    /// trip count, the initial value and the next value.
    For(Id, Id),
    /// An `scf.while`: like `For`, with a fourth operand, a condition that ends the loop when
    /// false.
    While(Id, Id),
    /// An empty `stencil.store_result`: the apply produces no value at this point.
    Empty,
    /// A result of an apply: its operand, wrapped in `stencil.store_result`.
    Stored,
}

/// The inclusive range of a gather's index along each axis. It is relative to the current point,
/// except along the `absolute` axes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reach {
    pub lo: Point,
    pub hi: Point,
    pub absolute: [bool; 3],
}

impl Mark {
    pub fn resolve(self, size: i64) -> i64 {
        match self {
            Self::Start(distance) => distance,
            Self::End(distance) => size + distance,
        }
    }
}

impl View {
    pub fn whole(field: Id) -> Self {
        Self {
            field,
            component: None,
            original: false,
        }
    }
}

impl Expr {
    pub fn new(ty: Scalar, kind: ExprKind, operands: impl Into<Vec<Self>>) -> Self {
        let operands = operands.into();
        Self { ty, kind, operands }
    }

    pub fn leaf(ty: Scalar, kind: ExprKind) -> Self {
        Self::new(ty, kind, [])
    }

    pub fn constant(ty: Scalar, value: i64) -> Self {
        Self::leaf(ty, ExprKind::Constant(value))
    }

    pub fn converted(self, ty: Scalar) -> Self {
        match self.ty == ty {
            true => self,
            false => Self::new(ty, ExprKind::Convert { unsigned: false }, [self]),
        }
    }

    /// Visits the expression in pre-order. If `visitor` replaces a node, the operands of the
    /// replacement are visited.
    pub fn visit(&mut self, visitor: &mut dyn FnMut(&mut Self)) {
        visitor(self);
        self.operands
            .iter_mut()
            .for_each(|each| each.visit(visitor));
    }
}

impl Tree {
    pub fn bounds(&self, area: Area) -> Bounds {
        let at = |axis: usize, end: usize| area[axis][end].resolve(self.domain[axis]);
        let lo = [0, 1, 2].map(|axis| at(axis, 0));
        Bounds::new(lo, [0, 1, 2].map(|axis| at(axis, 1).max(lo[axis] + 1)))
    }

    /// The shape of a field or temp; `None` for a state or an undefined ID.
    pub fn shape(&self, grid: &Grid) -> Option<Shape> {
        match grid {
            Grid::Temp(id) => Some(self.temps.get(id)?.shape.clone()),
            Grid::Field(view) => {
                let mut shape = self.fields.get(&view.field)?.shape.clone();
                shape.data.retain(|_| view.component.is_none());
                Some(shape)
            }
            Grid::State(_) => None,
        }
    }

    /// Visits the function's list of operations, and then that of each time loop.
    pub fn visit_blocks(&mut self, visitor: &mut dyn FnMut(&mut Vec<OuterOp>)) {
        fn visit(ops: &mut Vec<OuterOp>, visitor: &mut dyn FnMut(&mut Vec<OuterOp>)) {
            visitor(ops);
            for op in ops {
                if let OuterOp::Loop(time_loop) = op {
                    visit(&mut time_loop.ops, visitor);
                }
            }
        }
        visit(&mut self.ops, visitor);
    }

    pub fn visit_ops(&mut self, visitor: &mut dyn FnMut(&mut OuterOp)) {
        self.visit_blocks(&mut |ops| ops.iter_mut().rev().for_each(&mut *visitor));
    }

    /// Visits every list of statements in the stages, outer lists first.
    pub fn visit_bodies(&mut self, visitor: &mut dyn FnMut(&mut Vec<Statement>)) {
        fn visit(body: &mut Vec<Statement>, visitor: &mut dyn FnMut(&mut Vec<Statement>)) {
            visitor(body);
            for statement in body {
                if let Statement::If(_, then, otherwise) = statement {
                    visit(then, visitor);
                    visit(otherwise, visitor);
                }
            }
        }
        self.visit_ops(&mut |op| match op {
            OuterOp::Apply(apply) => visit(&mut apply.statements, visitor),
            OuterOp::Sweep(sweep) => {
                let phases = sweep.runs.iter_mut().flat_map(|run| &mut run.phases);
                phases.for_each(|phase| visit(phase, visitor));
            }
            _ => {}
        });
    }

    pub fn visit_exprs(&mut self, visitor: &mut dyn FnMut(&mut Expr)) {
        self.visit_ops(&mut |op| {
            if let OuterOp::Apply(apply) = op {
                apply
                    .outputs
                    .iter_mut()
                    .for_each(|(_, value)| value.visit(visitor));
            }
        });
        self.visit_bodies(&mut |body| {
            for statement in body {
                match statement {
                    Statement::Let(_, value) | Statement::If(value, ..) => value.visit(visitor),
                    Statement::Write(place, value) => {
                        value.visit(visitor);
                        place.visit(visitor);
                    }
                }
            }
        });
    }

    /// Returns the variant of the program without its unreachable (`Never`) branches, or `None` if
    /// it has none. The two must give the same results.
    pub fn pruned(&self) -> Option<Self> {
        let (mut variant, mut differs) = (self.clone(), false);
        let is_dead = |condition: &Expr| condition.kind == ExprKind::Never;
        variant.visit_bodies(&mut |body| {
            let before = body.len();
            body.retain(|each| {
                !matches!(each, Statement::If(test, _, rest) if is_dead(test) && rest.is_empty())
            });
            differs |= body.len() < before;
        });
        variant.visit_exprs(&mut |expr| {
            while expr.kind == ExprKind::If && is_dead(&expr.operands[0]) {
                *expr = expr.operands.remove(2);
                differs = true;
            }
        });
        differs.then_some(variant)
    }
}
