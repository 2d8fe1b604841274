//! Generates chains of sweeps, applies and combines that read only their own column, as column
//! physics does. These exercise the passes that merge, skew and split sweeps.

use halocline_core::{
    element::Scalar,
    geometry::{Axes, step},
};
use itertools::Itertools;

use super::{
    Generator, LIMITS,
    expression::{Context, Neighbours},
};
use crate::tools::fuzz::tree::{
    Apply, Combine, Expr, ExprKind, Grid, Id, Mark, OuterOp, Run, Schedule, Shape, Span, State,
    Statement, Sweep, Temp, WHOLE,
};

/// The state shared by the stages of one chain while it is generated.
struct Chain {
    axis: usize,
    element: Scalar,
    is_backward: bool,
    /// The temps that the chain has loaded or computed so far, oldest first.
    temps: Vec<Id>,
}

impl Generator<'_> {
    /// Adds a column chain and stores some of its results, possibly to fields that it has read.
    pub(super) fn column_chain(&mut self) {
        let mut chain = Chain {
            axis: self.random.pick(&[2, 2, 2, 2, 0, 1]),
            element: self.random.pick(&self.elements),
            is_backward: self.random.chance(0.3),
            temps: Vec::new(),
        };
        for _ in 0..self.random.few(LIMITS.inputs) {
            let shape = chain.shape(false);
            chain.temps.push(self.load(&shape));
        }
        let loads = chain.temps.len();
        self.chained_sweep(&mut chain);
        for _ in 0..self.random.within(LIMITS.chained_stages) {
            match self.random.within(0..=3) {
                0 => self.chained_apply(&mut chain),
                1 => self.chained_combine(&mut chain),
                _ => self.chained_sweep(&mut chain),
            }
        }
        // Leave most intermediate results unstored, so that the compiler can keep them in registers
        // or on-chip memory.
        let last = chain.temps.len() - 1;
        for (number, temp) in chain.temps.into_iter().enumerate().skip(loads) {
            if number == last || self.random.chance(0.2) {
                self.store(temp);
            }
            self.unused.remove(&temp);
        }
    }

    fn chained_temp(&mut self, chain: &mut Chain, shape: Shape) -> Id {
        let (id, buffered) = (self.name(), false);
        self.tree.temps.insert(id, Temp { shape, buffered });
        chain.temps.push(id);
        id
    }

    /// Picks a temp of the chain that has this shape, preferring recent ones.
    fn chained_input(&mut self, chain: &Chain, shape: &Shape) -> Option<Id> {
        let fits = |id: &&Id| self.tree.temps[*id].shape == *shape;
        let fitting = chain.temps.iter().filter(fits).copied().collect_vec();
        self.random.recent(&fitting)
    }

    fn chained_context(&mut self, chain: &Chain) -> Context {
        let inputs = (0..self.random.within(LIMITS.inputs)).filter_map(|_| {
            let temp = self.random.recent(&chain.temps)?;
            Some((Grid::Temp(temp), self.tree.temps[&temp].shape.clone()))
        });
        let mut context = Context::new(Axes::ALL, inputs.collect(), false);
        context.sweep_axis = chain.axis;
        context
    }

    fn chained_sweep(&mut self, chain: &mut Chain) {
        let mut context = self.chained_context(chain);
        let mut seeds = Vec::new();
        for _ in 0..self.random.few(LIMITS.outputs) {
            let shape = chain.shape(self.random.feature("2D states", 0.25));
            let init = self.chained_input(chain, &shape);
            seeds.push((shape, init.filter(|_| self.random.chance(0.7))));
        }
        let mut states = Vec::new();
        for (shape, init) in seeds {
            let (id, output) = (self.name(), self.chained_temp(chain, shape.clone()));
            context.states.push((id, shape, Neighbours::Hidden));
            let output = Grid::Temp(output);
            states.push(State { id, output, init });
        }
        let mut runs = Vec::new();
        for _ in 0..self.random.within(LIMITS.runs) {
            chain.is_backward ^= self.random.chance(0.25);
            for levels in self.intervals(chain.is_backward) {
                let mut statements = self.statements(context.clone(), 1);
                statements
                    .iter_mut()
                    .for_each(|each| chain.confine_statement(each));
                runs.push(Run {
                    backward: chain.is_backward,
                    levels,
                    phases: vec![statements],
                });
            }
        }
        let results = chain.temps[chain.temps.len() - states.len()..].to_vec();
        let sweep = Sweep {
            axis: chain.axis,
            states,
            runs,
            area: None,
            schedule: Schedule::new(),
        };
        self.push(OuterOp::Sweep(sweep), results);
    }

    /// Picks the level ranges of one forward or backward computation, in execution order. Often
    /// that is the boundary level followed by all the others.
    fn intervals(&mut self, is_backward: bool) -> Vec<Span> {
        let [first, past] = WHOLE;
        match self.random.within(0..=3) {
            0 => vec![WHOLE],
            1 => vec![self.span()],
            _ if is_backward => vec![[Mark::End(-1), past], [first, Mark::End(-1)]],
            _ => vec![[first, Mark::Start(1)], [Mark::Start(1), past]],
        }
    }

    fn chained_apply(&mut self, chain: &mut Chain) {
        let context = self.chained_context(chain);
        let mut value = self.root(&context, chain.element);
        chain.confine(&mut value);
        let temp = self.chained_temp(chain, chain.shape(false));
        let apply = Apply {
            statements: Vec::new(),
            outputs: vec![(Grid::Temp(temp), value)],
            area: None,
            schedule: Schedule::new(),
        };
        self.push(OuterOp::Apply(apply), [temp]);
    }

    fn chained_combine(&mut self, chain: &mut Chain) {
        let shape = chain.shape(false);
        let sides = [(); 2].map(|()| self.chained_input(chain, &shape));
        let combine = Combine {
            axis: self.random.pick(&[chain.axis, chain.axis, 0, 1]),
            at: self.mark(),
            results: vec![(self.chained_temp(chain, shape), sides)],
        };
        let result = combine.results[0].0;
        self.push(OuterOp::Combine(combine), [result]);
    }
}

impl Chain {
    fn shape(&self, is_flat: bool) -> Shape {
        Shape {
            axes: (0..3)
                .filter(|&axis| !is_flat || axis != self.axis)
                .collect(),
            element: self.element,
            data: Vec::new(),
        }
    }

    /// Zeroes the offsets of fixed reads, except along the chain's axis, so that `expression` stays
    /// in its own column.
    fn confine(&self, expression: &mut Expr) {
        if let ExprKind::Read(_, offset) = &mut expression.kind {
            *offset = step(self.axis, offset[self.axis]);
        }
        expression
            .operands
            .iter_mut()
            .for_each(|operand| self.confine(operand));
    }

    fn confine_statement(&self, statement: &mut Statement) {
        match statement {
            Statement::Let(_, value) | Statement::Write(_, value) => self.confine(value),
            Statement::If(test, then, otherwise) => {
                self.confine(test);
                then.iter_mut()
                    .chain(otherwise)
                    .for_each(|inner| self.confine_statement(inner));
            }
        }
    }
}
