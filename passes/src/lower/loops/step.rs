//! The code for one tile: each instance of a flow once, and none that the tile was handed.

use std::{
    array,
    collections::{HashMap, HashSet},
};

use halocline_dialects::{
    diagnostic::Result,
    geometry::{Bounds, Point},
    ir::{Builder, Scalar, Value},
    stencil::{Apply, Reference},
};
use itertools::Itertools;

use super::{
    nest::Nest,
    pack::{self, Pack, Tiles},
};
use crate::{
    flow::{BodyFlow, Instance, Origin},
    splice::{Produced, Splicer},
};

/// So many loads go first, to be in flight together. More would not find registers.
const EARLY_LOADS: usize = 96;

/// The copy of each result of an instance, if something needs that result.
pub type Copies<'a> = Vec<Option<Produced<'a>>>;

/// One tile's code, as it is being written.
pub struct Step<'s, 'a> {
    apply: Apply<'a>,
    body: &'s BodyFlow<'a>,
    tiles: Tiles,
    splicer: Splicer<'a, Nest<'s, 'a>>,
    known: HashMap<Instance, Copies<'a>>,
}

impl<'s, 'a> Step<'s, 'a> {
    pub fn new(
        builder: Builder<'a>,
        apply: Apply<'a>,
        body: &'s BodyFlow<'a>,
        tiles: Tiles,
        nest: Nest<'s, 'a>,
    ) -> Self {
        let mut splicer = Splicer::new(builder, nest).at_points(tiles.origins);
        splicer.enter(*apply);
        Self {
            apply,
            body,
            tiles,
            splicer,
            known: HashMap::new(),
        }
    }

    /// Hands it an instance that was computed elsewhere.
    pub fn give(&mut self, instance: Instance, copies: Copies<'a>) {
        if let (&Origin::Load(field), &[Some(copy)]) =
            (&self.body.origins[instance.node], &copies[..])
        {
            let loaded = &mut self.splicer.destination.loaded;
            loaded.insert((field, instance.offset), copy.value);
        }
        self.known.insert(instance, copies);
    }

    /// An instance that it was given or has computed.
    pub fn get(&self, instance: Instance) -> &Copies<'a> {
        &self.known[&instance]
    }

    /// Computes those of `instances` that it does not have yet.
    pub fn compute(&mut self, instances: &[Instance]) -> Result<()> {
        let missing = self.missing(instances);
        let is_load = |each: &Instance| matches!(self.body.origins[each.node], Origin::Load(_));
        let loads = missing.iter().copied().filter(is_load).collect_vec();
        let wanted = loads.iter().copied().collect();
        for instance in loads.into_iter().take(EARLY_LOADS).chain(missing) {
            if !self.known.contains_key(&instance) {
                self.emit(instance, &wanted)?;
            }
        }
        Ok(())
    }

    /// Asks the cache for the rows of each input under the tile that lies `ahead`.
    pub fn prefetch(&self, lanes: Point, ahead: Point) {
        let (builder, nest) = (self.splicer.builder(), &self.splicer.destination);
        let context = builder.context();
        let fields = self.body.origins.iter().filter_map(|origin| match *origin {
            Origin::Load(field) => Some(field),
            Origin::Op { .. } => None,
        });
        let rows = Bounds::new([0; 3], [1, lanes[1], lanes[2]]).shifted(ahead);
        for field in fields.filter(|field| field.grid().axes == self.apply.axes()) {
            for row in rows.points() {
                let address = nest.address(
                    builder,
                    &Reference::at(field, row),
                    Some(self.tiles.origins),
                );
                builder
                    .op("memref.prefetch")
                    .operands(&address)
                    .attribute("isWrite", context.integer(0, Scalar::Bool))
                    .attribute("localityHint", context.integer(2, Scalar::I32))
                    .attribute("isDataCache", context.integer(1, Scalar::Bool))
                    .build();
            }
        }
    }

    /// Stores computed values of the body, each at the offset of its point, in the lanes of `field`.
    pub fn store(&mut self, field: Value<'a>, lanes: &[(Point, Value<'a>, Point)]) {
        let copy =
            |&(lane, value, offset): &(Point, Value<'a>, Point)| (lane, self.copy(value, offset));
        let (copies, builder) = (lanes.iter().map(copy).collect_vec(), self.splicer.builder());
        pack::store(
            builder,
            &mut self.splicer.destination,
            self.tiles,
            field,
            &copies,
        );
    }

    fn copy(&self, value: Value<'a>, offset: Point) -> Produced<'a> {
        match self.body.instance(value, offset) {
            Some(instance) => self.get(instance)[value.position()].expect("the slice has it"),
            None => self.apply.operand(value.position()).into(),
        }
    }

    /// What `instances` still need, depth first, so that few values are alive at a time.
    fn missing(&self, instances: &[Instance]) -> Vec<Instance> {
        let (mut order, mut seen) = (Vec::new(), HashSet::new());
        let mut stack = instances
            .iter()
            .rev()
            .map(|&each| (each, false))
            .collect_vec();
        while let Some((instance, has_uses)) = stack.pop() {
            if has_uses {
                order.push(instance);
            } else if !self.known.contains_key(&instance) && seen.insert(instance) {
                stack.push((instance, true));
                stack.extend(
                    self.body
                        .flow
                        .uses(instance)
                        .rev()
                        .map(|used| (used, false)),
                );
            }
        }
        order
    }

    fn emit(&mut self, instance: Instance, wanted: &HashSet<Instance>) -> Result<()> {
        match &self.body.origins[instance.node] {
            &Origin::Load(field) => self.load(field, instance, wanted),
            Origin::Op {
                op,
                offset,
                captures,
            } => {
                let by: Point = array::from_fn(|axis| instance.offset[axis] - offset[axis]);
                let given = captures.iter().map(|&value| (value, self.copy(value, by)));
                let given = given.collect_vec();
                let copies = self.splicer.copy_one(*op, by, given, &self.body.slice)?;
                self.give(instance, copies);
            }
        }
        Ok(())
    }

    /// A load that is made ahead of its guard may leave the field, and is clamped.
    fn load(&mut self, field: Value<'a>, instance: Instance, wanted: &HashSet<Instance>) {
        let (builder, nest) = (self.splicer.builder(), &self.splicer.destination);
        let beside = |offset| Instance { offset, ..instance };
        let pays = |pack: &Pack| {
            pack.offsets()
                .filter(|&at| wanted.contains(&beside(at)))
                .count()
                > 1
        };
        let values = match Pack::around(nest, self.tiles, field, instance.offset).filter(pays) {
            Some(pack) => pack.load(builder, nest),
            None => {
                let read = Reference::at(field, instance.offset);
                vec![(
                    instance.offset,
                    nest.load(builder, &read, Some(self.tiles.origins)),
                )]
            }
        };
        for (offset, value) in values {
            if !self.known.contains_key(&beside(offset)) {
                self.give(beside(offset), vec![Some(value.into())]);
            }
        }
    }
}
