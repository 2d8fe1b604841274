//! Draws valid programs: here the steps between stages, in the other files what stages hold.

mod boundaries;
mod columns;
mod condition;
mod dice;
mod expression;
mod limits;
mod passes;
mod reference;
mod simplifiable;
mod stage;

use std::{collections::BTreeSet, mem};

use halocline_core::{element::Scalar, geometry::Axes};
use itertools::Itertools;

use self::limits::LIMITS;
pub use self::{dice::Dice, passes::pipeline};
use super::tree::{
    Area, Combine, Field, Grid, Id, Mark, Origin, Shape, Span, Step, Temp, TimeLoop, Tree, View,
    WHOLE,
};

const ELEMENTS: &[Scalar] = {
    use Scalar::*;
    &[
        F64, F64, F64, F64, F32, F32, F32, I64, I32, I32, I16, I8, Bool, Index,
    ]
};

/// The features that give rounding errors no bound.
const UNBOUNDED: &[&str] = &[
    "shapes that fold",
    "conversions",
    "maths routines",
    "extreme constants",
];

struct Generator<'d> {
    dice: &'d mut Dice,
    tree: Tree,
    /// The element types of this program. With few of them, most temps fit most fields.
    elements: Vec<Scalar>,
    /// Whether it may have code that the inputs never reach.
    has_variant: bool,
    /// Whether it keeps to the arithmetic whose error in fast mode has a bound.
    is_bounded: bool,
    /// The block that is being filled.
    steps: Vec<Step>,
    /// The temps that it can use, oldest first.
    temps: Vec<Id>,
    /// The temps that lack one side of a combine, which no stage may read.
    partial: BTreeSet<Id>,
    unused: BTreeSet<Id>,
    /// The fields of each time loop around the block.
    loops: Vec<Vec<Id>>,
    names: Id,
}

pub fn program(dice: &mut Dice, is_bounded: bool) -> Tree {
    let elements = match is_bounded {
        true => vec![dice.pick(&[Scalar::F32, Scalar::F64])],
        false => (0..dice.few(LIMITS.element_types))
            .map(|_| dice.pick(ELEMENTS))
            .collect(),
    };
    if is_bounded {
        dice.forbid(UNBOUNDED);
    }
    let domain = loop {
        let domain = [(); 3].map(|()| dice.pick(LIMITS.extents));
        if LIMITS.points.contains(&domain.iter().product()) {
            break domain;
        }
    };
    let mut generator = Generator {
        elements,
        has_variant: !is_bounded && dice.chance(0.15),
        is_bounded,
        tree: Tree {
            domain,
            shares_halos: !dice.feature("tight halos", 1.0),
            ..Tree::default()
        },
        dice,
        steps: Vec::new(),
        temps: Vec::new(),
        partial: BTreeSet::new(),
        unused: BTreeSet::new(),
        loops: Vec::new(),
        names: 0,
    };
    let count = generator.dice.few(LIMITS.steps);
    generator.tree.steps = generator.block(count);
    generator.tree
}

impl Generator<'_> {
    fn name(&mut self) -> Id {
        self.names += 1;
        self.names
    }

    /// Some steps, then stores of what they left unused.
    fn block(&mut self, count: usize) -> Vec<Step> {
        let (outer, visible) = (mem::take(&mut self.steps), self.temps.len());
        (0..count).for_each(|_| self.step());
        let made = self.temps[visible..].to_vec();
        for temp in made {
            if self.unused.remove(&temp) && !self.dice.feature("unused temps", 0.08) {
                self.store(temp);
            }
        }
        self.temps.truncate(visible);
        mem::replace(&mut self.steps, outer)
    }

    fn step(&mut self) {
        if self.loops.len() < LIMITS.loop_nesting && self.dice.feature("time loops", 0.1) {
            self.time_loop();
        } else if self.dice.feature("chains in columns", 0.2) {
            self.column_chain();
        } else if self.dice.feature("sweeps", 0.3) {
            self.sweep();
        } else if self.dice.feature("combines", 0.3) {
            self.combine();
        } else if self.dice.feature("updates of edges", 0.15) {
            self.edge_updates();
        } else if self.dice.feature("periodic chains", 0.1) {
            self.periodic_chain();
        } else if self.dice.feature("boundaries", 0.1) {
            self.any_boundary();
        } else if self.dice.feature("shifted statements", 0.15) {
            self.spread_statements();
        } else if self.dice.feature("plain copies", 0.08) {
            let shape = self.any_shape();
            let temp = self.load(&shape);
            self.store(temp);
        } else {
            let axes = self.axes();
            self.apply(axes, None);
        }
        while self.dice.feature("stores between stages", 0.35) {
            if let Some(temp) = self.dice.recent(&self.temps) {
                self.store(temp);
            }
        }
    }

    fn axes(&mut self) -> Axes {
        match self.dice.feature("fewer axes", 0.2) {
            true => self.some_of(Axes::ALL),
            false => Axes::ALL,
        }
    }

    fn some_of(&mut self, axes: Axes) -> Axes {
        let subsets = axes.iter().powerset().skip(1).map(Axes::from_iter);
        self.dice.pick(&subsets.collect_vec())
    }

    fn plain_shape(&mut self, axes: Axes) -> Shape {
        Shape {
            axes,
            element: self.dice.pick(&self.elements),
            data: Vec::new(),
        }
    }

    fn data(&mut self, probability: f64) -> Vec<i64> {
        let wanted = self.dice.feature("data dimensions", probability);
        let count = if wanted {
            self.dice.few(LIMITS.data_dimensions)
        } else {
            0
        };
        (0..count)
            .map(|_| self.dice.within(LIMITS.data_size))
            .collect()
    }

    fn any_shape(&mut self) -> Shape {
        let axes = self.axes();
        Shape {
            data: self.data(0.1),
            ..self.plain_shape(axes)
        }
    }

    fn mark(&mut self) -> Mark {
        let inset = self.dice.within(LIMITS.inset);
        self.dice.pick(&[Mark::Start(inset), Mark::End(-inset)])
    }

    fn span(&mut self) -> Span {
        let [below, above] = [(); 2].map(|()| self.dice.within(LIMITS.inset));
        match self.dice.chance(0.8) {
            true => [Mark::Start(below), Mark::End(-above)],
            false => [self.mark(), self.mark()],
        }
    }

    fn area(&mut self) -> Area {
        [(); 3].map(|()| {
            if self.dice.feature("partial ranges", 0.3) {
                self.span()
            } else {
                WHOLE
            }
        })
    }

    fn new_field(&mut self, shape: Shape) -> Id {
        let origin = if self.dice.feature("allocated fields", 0.1) {
            let exports = shape.data.is_empty() && self.dice.chance(0.5);
            if exports {
                Origin::Exported
            } else {
                Origin::Allocated
            }
        } else if self.dice.feature("casts", 0.1) {
            Origin::Cast
        } else if shape.data.is_empty() && self.dice.feature("memref arguments", 0.1) {
            Origin::Memref
        } else {
            Origin::Argument
        };
        let id = self.name();
        self.tree.fields.insert(id, Field { shape, origin });
        id
    }

    /// A field or a component of this shape: with the probability `reuse`, a known one if any fits.
    fn view(&mut self, shape: &Shape, reuse: f64) -> View {
        let fits = |own: &Shape| {
            (own.axes, own.element) == (shape.axes, shape.element)
                && (shape.data.is_empty() || own.data == shape.data)
        };
        let fields = self.tree.fields.iter();
        let known = fields
            .filter(|(_, field)| fits(&field.shape))
            .map(|(&id, _)| id)
            .collect_vec();
        let field = match self.dice.recent(&known).filter(|_| self.dice.chance(reuse)) {
            Some(field) => field,
            None if shape.data.is_empty() => {
                let data = self.data(0.1);
                self.new_field(Shape {
                    data,
                    ..shape.clone()
                })
            }
            None => self.new_field(shape.clone()),
        };
        let data = &self.tree.fields[&field].shape.data;
        let indices = data
            .iter()
            .map(|size| self.dice.within(0..=size - 1))
            .collect();
        let is_carried = self.loops.iter().flatten().contains(&field);
        View {
            field,
            component: (*data != shape.data).then_some(indices),
            original: is_carried && self.dice.feature("aliases of rotated fields", 0.15),
        }
    }

    fn new_temp(&mut self, shape: Shape, is_computed: bool) -> Id {
        let (id, buffered) = (
            self.name(),
            is_computed && self.dice.feature("buffers", 0.2),
        );
        self.tree.temps.insert(id, Temp { shape, buffered });
        id
    }

    /// Adds a step, and offers the temps that it defines to later ones.
    fn push(&mut self, step: Step, temps: impl IntoIterator<Item = Id>) {
        self.steps.push(step);
        for temp in temps {
            self.temps.push(temp);
            self.unused.insert(temp);
        }
    }

    /// A temp that passes the test, and rather one that nothing uses yet.
    fn known_temp(&mut self, test: impl Fn(&Self, Id, &Shape) -> bool) -> Option<Id> {
        let mut fitting = self.temps.clone();
        fitting.retain(|&id| test(self, id, &self.tree.temps[&id].shape));
        fitting.sort_by_key(|id| self.unused.contains(id));
        let temp = self.dice.recent(&fitting)?;
        self.unused.remove(&temp);
        Some(temp)
    }

    fn load(&mut self, shape: &Shape) -> Id {
        let view = self.view(shape, 0.6);
        self.load_from(view)
    }

    fn load_from(&mut self, view: View) -> Id {
        let shape = self.tree.shape(&Grid::Field(view.clone()));
        let temp = self.new_temp(shape.expect("the field is declared"), false);
        self.steps.push(Step::Load(temp, view));
        self.temps.push(temp);
        temp
    }

    fn destination(&mut self, shape: &Shape) -> View {
        let in_place = !self.loops.is_empty() || self.dice.feature("updates in place", 0.8);
        self.view(shape, if in_place { 0.9 } else { 0.0 })
    }

    fn store(&mut self, temp: Id) {
        let shape = self.tree.temps[&temp].shape.clone();
        let (view, area) = (self.destination(&shape), self.area());
        self.steps.push(Step::Store(temp, view.clone(), area));
        self.unused.remove(&temp);
        if self.dice.feature("loads of what was stored", 0.3) {
            let loaded = self.load_from(view);
            self.unused.insert(loaded);
        }
    }

    /// A temp of this shape for one side of a combine.
    fn side(&mut self, shape: &Shape) -> Id {
        let known = self
            .dice
            .chance(0.55)
            .then(|| self.known_temp(|_, _, own| own == shape));
        let temp = match known.flatten() {
            Some(temp) => temp,
            None if !shape.data.is_empty() || self.dice.chance(0.3) => self.load(shape),
            None => self.apply(shape.axes, Some(shape.element))[0],
        };
        self.unused.remove(&temp);
        temp
    }

    fn combine(&mut self) {
        let first = self.any_shape();
        let axis = self.dice.pick(&first.axes.iter().collect_vec());
        let mut results = Vec::new();
        for number in 0..self.dice.few(LIMITS.outputs) {
            let shape = if number == 0 {
                first.clone()
            } else {
                self.plain_shape(first.axes)
            };
            let missing = self
                .dice
                .feature("one-sided combines", 0.2)
                .then(|| self.dice.within(0..=1));
            let sides = [0, 1].map(|side| (missing != Some(side)).then(|| self.side(&shape)));
            let result = self.new_temp(shape, true);
            if sides
                .iter()
                .any(|side| side.is_none_or(|temp| self.partial.contains(&temp)))
            {
                self.partial.insert(result);
            }
            results.push((result, sides));
        }
        let (at, temps) = (
            self.mark(),
            results.iter().map(|result| result.0).collect_vec(),
        );
        self.push(Step::Combine(Combine { axis, at, results }), temps);
    }

    fn time_loop(&mut self) {
        // An inner loop may permute only what the outer one carries, or only other fields.
        let carried = match self.loops.last().cloned().filter(|_| self.dice.chance(0.5)) {
            Some(outer) => outer,
            None => {
                let shape = self.plain_shape(Axes::ALL);
                let count = self.dice.within(LIMITS.carried_fields);
                (0..count).map(|_| self.new_field(shape.clone())).collect()
            }
        };
        // What is loaded before the loop must outlast the stores in it.
        if let Some(&field) = carried.first()
            && self.dice.feature("loads before loops", 0.8)
        {
            self.load_from(View::whole(field));
        }
        self.loops.push(carried.clone());
        let length = self.dice.few(LIMITS.steps_in_loop);
        let steps = self.block(length);
        self.loops.pop();
        let (count, rotation) = (self.dice.within(LIMITS.time_steps), self.dice.within(0..=2));
        self.steps.push(Step::Loop(TimeLoop {
            count,
            carried,
            rotation,
            steps,
        }));
    }

    /// Something for a stage along `axes` to read.
    fn input(&mut self, axes: Axes) -> (Grid, Shape) {
        let readable = |this: &Self, id, shape: &Shape| {
            axes.includes(shape.axes) && !this.partial.contains(&id)
        };
        if let Some(temp) = self
            .dice
            .chance(0.75)
            .then(|| self.known_temp(readable))
            .flatten()
        {
            return (Grid::Temp(temp), self.tree.temps[&temp].shape.clone());
        }
        let along = if self.dice.feature("fewer axes", 0.25) {
            self.some_of(axes)
        } else {
            axes
        };
        let shape = Shape {
            data: self.data(0.15),
            ..self.plain_shape(along)
        };
        match self.dice.feature("stages that read fields", 0.15) {
            true => (Grid::Field(self.view(&shape, 0.6)), shape),
            false => (Grid::Temp(self.load(&shape)), shape),
        }
    }
}
