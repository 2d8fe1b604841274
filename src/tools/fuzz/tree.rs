//! A program as plain data, which is easy to draw, to vary and to reduce.
//!
//! Places are measured from the edges of the domain, and fields have no bounds until they are
//! fitted to what is read, so that most changes to a valid tree leave it valid.

use std::collections::BTreeMap;

use halocline_core::{
    element::Scalar,
    geometry::{Axes, Bounds, Point},
};
use halocline_dialects::stencil::BoundaryRule;

/// The name of a field, a scalar, a temp, a state or a variable.
pub type Id = usize;

#[derive(Clone, Debug, Default)]
pub struct Tree {
    pub domain: Point,
    pub fields: BTreeMap<Id, Field>,
    pub scalars: BTreeMap<Id, Scalar>,
    pub temps: BTreeMap<Id, Temp>,
    pub steps: Vec<Step>,
    /// Whether fields of the same axes have the same bounds, and not each the least that it needs.
    pub shares_halos: bool,
}

/// The type of a field or a temp, but for its bounds.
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
    /// An argument of unknown bounds, and a cast.
    Cast,
    /// A memref, with an external load and store.
    Memref,
    Allocated,
    /// Allocated, and copied to a memref at the end.
    Exported,
}

#[derive(Clone, Debug)]
pub struct Temp {
    pub shape: Shape,
    pub buffered: bool,
}

/// A field, or one component of it.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub field: Id,
    pub component: Option<Vec<i64>>,
    /// Whether it means the original memory, even where time loops have put another in its place.
    pub original: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Grid {
    Temp(Id),
    Field(View),
    State(Id),
}

/// A coordinate, by its distance from the first point of the domain or from one past the last.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    Start(i64),
    End(i64),
}

pub type Span = [Mark; 2];
pub const WHOLE: Span = [Mark::Start(0), Mark::End(0)];

/// A box, which always has a point.
pub type Area = [Span; 3];

#[derive(Clone, Debug)]
pub enum Step {
    Load(Id, View),
    Store(Id, View, Area),
    Apply(Apply),
    Sweep(Sweep),
    Combine(Combine),
    /// Its result, its operand, and the rules of the two sides of each axis.
    Boundary(Id, Id, [[BoundaryRule; 2]; 3]),
    Loop(TimeLoop),
}

#[derive(Clone, Debug)]
pub struct Apply {
    pub statements: Vec<Statement>,
    pub outputs: Vec<(Grid, Expr)>,
    /// Where it runs, if its outputs are fields.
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

/// Attributes of a stage, such as `stencil.tile`.
pub type Schedule = Vec<(&'static str, Point)>;

#[derive(Clone, Debug)]
pub struct State {
    pub id: Id,
    pub output: Grid,
    pub init: Option<Id>,
}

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
    /// Each result, with its lower and its upper side.
    pub results: Vec<(Id, [Option<Id>; 2])>,
}

#[derive(Clone, Debug)]
pub struct TimeLoop {
    pub count: i64,
    pub carried: Vec<Id>,
    /// By how many places the carried fields move after each step.
    pub rotation: usize,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub enum Statement {
    Let(Id, Expr),
    /// Writes the second where the first, which is a read of a state, would read.
    Write(Expr, Expr),
    If(Expr, Vec<Statement>, Vec<Statement>),
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub ty: Scalar,
    pub kind: Kind,
    pub operands: Vec<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// An integer, which wraps; or as a float, that many quarters.
    Constant(i64),
    /// A float that is no number of quarters.
    Special(f64),
    Coordinate(usize, Mark),
    /// The point's coordinate along an axis, plus a distance.
    Index(usize, i64),
    Scalar(Id),
    Variable(Id),
    /// A condition that the inputs always make false, which the compiler cannot know.
    Never,
    /// Its operand, computed outside the stage.
    Hoisted,
    /// The operands are the data indices.
    Read(Grid, Point),
    /// The operands are an index for each axis, then the data indices.
    Gather(Grid, Reach),
    /// An operation whose syntax ends in the type of its last operand.
    Op(&'static str),
    Compare(&'static str),
    Routine(&'static str),
    Convert {
        unsigned: bool,
    },
    Bitcast,
    If,
    /// Operands: trips, first value, next value. It binds the value and the counter.
    For(Id, Id),
    /// As `For`, but with a fourth operand that can end the loop early.
    While(Id, Id),
    /// No value, as a result of an apply.
    Empty,
    /// Its operand in a `store_result`, as a result of an apply.
    Stored,
}

/// The inclusive range of a computed index along each axis.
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
    pub fn new(ty: Scalar, kind: Kind, operands: impl Into<Vec<Self>>) -> Self {
        let operands = operands.into();
        Self { ty, kind, operands }
    }

    pub fn leaf(ty: Scalar, kind: Kind) -> Self {
        Self::new(ty, kind, [])
    }

    pub fn constant(ty: Scalar, value: i64) -> Self {
        Self::leaf(ty, Kind::Constant(value))
    }

    pub fn converted(self, ty: Scalar) -> Self {
        match self.ty == ty {
            true => self,
            false => Self::new(ty, Kind::Convert { unsigned: false }, [self]),
        }
    }

    /// Visits it and then what it has become, from the top down.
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

    /// The shape of a field or a temp, if there is one of that name.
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

    /// Visits the steps of the function, then those of each time loop.
    pub fn visit_blocks(&mut self, visitor: &mut dyn FnMut(&mut Vec<Step>)) {
        fn visit(steps: &mut Vec<Step>, visitor: &mut dyn FnMut(&mut Vec<Step>)) {
            visitor(steps);
            for step in steps {
                if let Step::Loop(time_loop) = step {
                    visit(&mut time_loop.steps, visitor);
                }
            }
        }
        visit(&mut self.steps, visitor);
    }

    pub fn visit_steps(&mut self, visitor: &mut dyn FnMut(&mut Step)) {
        self.visit_blocks(&mut |steps| steps.iter_mut().rev().for_each(&mut *visitor));
    }

    /// Visits every list of statements, the outer ones first.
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
        self.visit_steps(&mut |step| match step {
            Step::Apply(apply) => visit(&mut apply.statements, visitor),
            Step::Sweep(sweep) => {
                let phases = sweep.runs.iter_mut().flat_map(|run| &mut run.phases);
                phases.for_each(|phase| visit(phase, visitor));
            }
            _ => {}
        });
    }

    pub fn visit_exprs(&mut self, visitor: &mut dyn FnMut(&mut Expr)) {
        self.visit_steps(&mut |step| {
            if let Step::Apply(apply) = step {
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

    /// The variant without the code that the inputs never reach, if there is any.
    pub fn pruned(&self) -> Option<Self> {
        let (mut variant, mut differs) = (self.clone(), false);
        let is_dead = |condition: &Expr| condition.kind == Kind::Never;
        variant.visit_bodies(&mut |body| {
            let before = body.len();
            body.retain(|each| {
                !matches!(each, Statement::If(test, _, rest) if is_dead(test) && rest.is_empty())
            });
            differs |= body.len() < before;
        });
        variant.visit_exprs(&mut |expr| {
            while expr.kind == Kind::If && is_dead(&expr.operands[0]) {
                *expr = expr.operands.remove(2);
                differs = true;
            }
        });
        differs.then_some(variant)
    }
}
