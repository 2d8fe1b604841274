//! OEC's stencil operations, whose bounds move from attributes into types.

use halocline_core::{
    diagnostic::Result,
    element::Scalar,
    geometry::{Axes, Bounds, Point},
};
use halocline_dialects::{
    ir::{Builder, Value, ops::stencil},
    stencil::{Grid, Levels, Position, Reference, Stage, Sweep},
};
use itertools::Itertools;

use super::{
    importer::Importer,
    syntax::{self, Operation},
};

/// Reads the attribute `name` as a point. OEC lists a coordinate for each dimension, even masked
/// ones.
fn point(op: &Operation, name: &str, axes: Axes) -> Result<Point> {
    let values = op.integers(name)?;
    let written = Axes::leading(values.len());
    match values.len() <= 3 && written.includes(axes) {
        true => Ok(written.spread(values, 0)),
        false => Err(op.error(format!(
            "needs `{name}` to have a number for each dimension"
        ))),
    }
}

fn corners(op: &Operation, axes: Axes) -> Result<Bounds> {
    let (lower, upper) = (point(op, "lb", axes)?, point(op, "ub", axes)?);
    Ok(Bounds::new(lower, upper).projected(axes, axes))
}

/// The box from `lb` to `ub`, if the operation states one.
fn bounds(op: &Operation, axes: Axes) -> Result<Option<Bounds>> {
    if op.attribute("lb").is_none() {
        return Ok(None);
    }
    match corners(op, axes)? {
        empty if empty.is_empty() => {
            Err(op.error("needs each upper bound to be greater than its lower bound"))
        }
        bounds => Ok(Some(bounds)),
    }
}

fn grid<'a>(op: &Operation, operands: &[Value<'a>], index: usize) -> Result<Grid<'a>> {
    let grid = operands.get(index).and_then(|value| value.ty().as_grid());
    grid.ok_or_else(|| op.error(format!("needs operand {index} to be a field or a temp")))
}

fn axis(op: &Operation, name: &str) -> Result<usize> {
    let axis = usize::try_from(op.integer(name)?).ok().filter(|&n| n < 3);
    axis.ok_or_else(|| op.error("needs a dimension of 0, 1 or 2"))
}

fn stage_around(builder: Builder) -> Option<Stage> {
    Stage::at(builder.block().parent())
}

impl<'a, 't> Importer<'_, 'a, 't> {
    pub(super) fn stencil(
        &mut self,
        builder: Builder<'a>,
        op: &Operation<'t>,
        operands: &[Value<'a>],
    ) -> Result<Vec<Value<'a>>> {
        let name = op.kind();
        let built = match name {
            "stencil.cast" | "stencil.load" | "stencil.buffer" => {
                let types = self.result_grids(builder, op)?;
                let types = types.iter().map(Grid::ty).collect_vec();
                builder.op(name).operands(operands).results(&types).build()
            }
            "stencil.store" => {
                let range = corners(op, grid(op, operands, 1)?.axes)?;
                builder.store(operands[0], operands[1], range)
            }
            "stencil.combine" => return self.combine(builder, op, operands),
            "stencil.apply" if op.attribute("seqdim").is_some() => {
                return self.sweep(builder, op, operands);
            }
            "stencil.apply" => {
                let types = self.result_grids(builder, op)?;
                let (apply, body) = builder.apply(&types.iter().map(Grid::ty).collect_vec());
                self.stage_body(*apply, body, op, operands)?;
                **apply
            }
            _ => return self.at_point(builder, op, operands),
        };
        Ok(built.results())
    }

    /// Imports an operation inside the body of an apply.
    fn at_point(
        &mut self,
        builder: Builder<'a>,
        op: &Operation<'t>,
        operands: &[Value<'a>],
    ) -> Result<Vec<Value<'a>>> {
        let stage = || stage_around(builder).ok_or_else(|| op.error("must stand in an apply"));
        let value = match op.kind() {
            "stencil.access" => {
                stage()?;
                let offset = point(op, "offset", grid(op, operands, 0)?.axes)?;
                builder.access(operands[0], offset)
            }
            "stencil.dyn_access" => {
                stage()?;
                builder.reference(&gather(op, operands)?).result(0)
            }
            "stencil.index" => {
                let offset = point(op, "offset", stage()?.axes())?;
                builder.coordinate(axis(op, "dim")?, offset)
            }
            "stencil.depend" => self.depend(builder, op, stage()?)?,
            "stencil.store_result" => match (&op.result_types[..], operands, &self.states[..]) {
                (&[syntax::Type::Result(element)], [] | [_], []) => {
                    builder.store_result(operands.first().copied(), builder.ty(element))
                }
                ([_], &[value], [_, ..]) => value,
                (_, [], [_, ..]) => return Err(op.error("needs a value in a `seq` apply")),
                _ => return Err(op.error("gives one `!stencil.result`, of one value at most")),
            },
            "stencil.return" => {
                let parent = builder.block().parent();
                if !parent.is(stencil::APPLY) && !parent.is(stencil::LEVELS) {
                    return Err(op.error("must end an apply"));
                }
                self.stencil_return(builder, op, stage()?, operands)?;
                return Ok(Vec::new());
            }
            _ => return Err(super::unknown(op)),
        };
        match &op.result_types[..] {
            [ty] if self.ty(builder, ty) == value.ty() => Ok(vec![value]),
            _ => Err(op.error(format!("gives one value of type {}", value.ty()))),
        }
    }

    /// The types of the results, with the bounds that the operation states.
    fn result_grids(&self, builder: Builder<'a>, op: &Operation) -> Result<Vec<Grid<'a>>> {
        let refusal = || op.error("needs one or more results, all fields or temps");
        let convert = |ty| {
            let grid = self.ty(builder, ty).as_grid().ok_or_else(refusal)?;
            let stated = bounds(op, grid.axes)?;
            match (stated, grid.bounds) {
                (Some(stated), Some(sized)) if grid.is_field && stated.size() != sized.size() => {
                    Err(op.error(format!(
                        "has bounds of size {:?}, but a type of size {:?}",
                        grid.axes.pick(stated.size()),
                        grid.axes.pick(sized.size())
                    )))
                }
                _ => Ok(grid.with_bounds(stated)),
            }
        };
        let grids: Vec<_> = op.result_types.iter().map(convert).try_collect()?;
        (!grids.is_empty()).then_some(grids).ok_or_else(refusal)
    }

    fn combine(
        &self,
        builder: Builder<'a>,
        op: &Operation,
        operands: &[Value<'a>],
    ) -> Result<Vec<Value<'a>>> {
        let sizes = op.integers("operand_segment_sizes")?;
        let adds_up = sizes.iter().copied().fold(0, i64::saturating_add) == operands.len() as i64;
        if sizes.len() != 4 || sizes.iter().any(|&size| size < 0) || !adds_up {
            return Err(op.error("needs four segment sizes that add up to its operands"));
        }
        let mut rest = operands;
        let take = |&size: &i64| rest.split_off(..size as usize).unwrap_or_default();
        let context = builder.context();
        let types = self.result_grids(builder, op)?;
        let combine = builder
            .op(stencil::COMBINE)
            .segments(&sizes.iter().map(take).collect_vec())
            .attribute("dim", context.integer(op.integer("dim")?, Scalar::Index))
            .attribute(
                "index",
                context.integer(op.integer("index")?, Scalar::Index),
            )
            .results(&types.iter().map(Grid::ty).collect_vec());
        Ok(combine.build().results())
    }

    fn stage_body(
        &mut self,
        stage: Stage<'a>,
        body: Builder<'a>,
        op: &Operation<'t>,
        operands: &[Value<'a>],
    ) -> Result<()> {
        let region = match &op.regions[..] {
            [region] if region.arguments.len() == operands.len() => region,
            _ => return Err(op.error("needs one region, with an argument for each operand")),
        };
        if region.operations.last().map(Operation::kind) != Some("stencil.return") {
            return Err(op.error("needs its body to end in `stencil.return`"));
        }
        let add = |&operand| stage.add_input(self.rewriter(), operand);
        let arguments = operands.iter().map(add).collect_vec();
        self.isolated_region(body, region, &arguments)
    }

    /// Imports a `seq` apply as a sweep. Each result becomes a state that starts as zeros.
    fn sweep(
        &mut self,
        builder: Builder<'a>,
        op: &Operation<'t>,
        operands: &[Value<'a>],
    ) -> Result<Vec<Value<'a>>> {
        let backward = match op.integer("seqdir")? {
            1 => false,
            -1 => true,
            _ => return Err(op.error("needs a direction of 1 or -1")),
        };
        let grids = self.result_grids(builder, op)?.into_iter();
        let states = grids.map(|grid| (grid, None)).collect_vec();
        let (sweep, body) = builder.sweep(axis(op, "seqdim")?, &states, None);
        let range = op.integer("seqlb")?..op.integer("sequb")?;
        self.states = sweep.body().arguments();
        self.stage_body(*sweep, body.levels(range, backward, 1)[0], op, operands)?;
        self.states.clear();
        Ok(sweep.results())
    }

    fn depend(&self, builder: Builder<'a>, op: &Operation, stage: Stage) -> Result<Value<'a>> {
        let sweep = Sweep::of(*stage).ok_or_else(|| op.error("must stand in a `seq` apply"))?;
        let number = op.integer("index")?;
        let state = self.states.get(number as usize);
        let state = state.ok_or_else(|| op.error(format!("finds no result {number}")))?;
        let offset = point(op, "offset", state.grid().axes)?;
        let backward = sweep.levels().into_iter().any(Levels::is_backward);
        match offset[sweep.axis()].signum() == if backward { 1 } else { -1 } {
            true => Ok(builder.access(*state, offset)),
            false => Err(op.error("must look back at a level that is already computed")),
        }
    }

    fn stencil_return(
        &self,
        builder: Builder<'a>,
        op: &Operation,
        stage: Stage,
        operands: &[Value<'a>],
    ) -> Result<()> {
        let axes = stage.axes();
        let tile = match op.attribute("unroll") {
            Some(_) => axes.spread(&axes.pick(point(op, "unroll", axes)?), 1),
            None => [1; 3],
        };
        if self.states.is_empty() {
            builder.stencil_return(operands, tile);
            return Ok(());
        }
        if tile != [1; 3] || operands.len() != self.states.len() {
            return Err(op.error("needs one value for each result of its `seq` apply"));
        }
        for (&state, &value) in self.states.iter().zip(operands) {
            builder.reference(&Reference {
                written: Some(value),
                ..Reference::at(state, [0; 3])
            });
        }
        Ok(())
    }
}

/// Imports a `dyn_access`, dropping its indices along masked dimensions.
fn gather<'a>(op: &Operation, operands: &[Value<'a>]) -> Result<Reference<'a>> {
    let axes = grid(op, operands, 0)?.axes;
    let indices = axes.iter().map(|axis| operands.get(1 + axis).copied());
    let indices = indices.collect::<Option<_>>();
    let (first, last) = (point(op, "lb", axes)?, point(op, "ub", axes)?);
    let position = Position::Computed {
        indices: indices.ok_or_else(|| op.error("needs an index for each dimension"))?,
        reach: Bounds::new(first, last.map(|n| n + 1)).projected(axes, axes),
        absolute: Axes::leading(0),
    };
    Ok(Reference {
        position,
        ..Reference::at(operands[0], [0; 3])
    })
}
