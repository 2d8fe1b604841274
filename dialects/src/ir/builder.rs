//! Builders that create operations and insert them into the IR.

use std::marker::PhantomData;

use itertools::Itertools;
use melior::{
    RewriterBase,
    ir::{
        BlockLike, Identifier, OperationRef, Region, RegionLike,
        operation::{OperationBuilder, OperationLike, OperationMutLike, OperationRefMut},
    },
};

use super::{Attribute, Block, Context, Location, Op, Type, Value};

/// An insertion point, and the source location that new operations get.
#[derive(Clone, Copy)]
pub struct Builder<'a> {
    pub(super) rewriter: RewriterBase<'a, 'a>,
    pub(super) block: Block<'a>,
    /// New operations are inserted before this one, or at the end of the block if it is `None`.
    pub(super) anchor: Option<Op<'a>>,
    pub(super) location: Location<'a>,
    /// Makes `'a` invariant, so that values of a shorter-lived module cannot be inserted.
    pub(super) brand: PhantomData<fn(&'a ()) -> &'a ()>,
}

/// An operation under construction, which [`Self::build`] inserts.
#[must_use]
pub struct OpBuilder<'a> {
    builder: Builder<'a>,
    state: OperationBuilder<'a>,
}

impl<'a> Builder<'a> {
    /// The context, which creates types and attributes.
    pub fn context(self) -> Context<'a> {
        Context(self.location.0.context())
    }

    /// The location that new operations get.
    pub fn location(self) -> Location<'a> {
        self.location
    }

    /// A builder with this insertion point, whose operations get `location`.
    #[must_use]
    pub fn at(self, location: Location<'a>) -> Self {
        Self { location, ..self }
    }

    /// A builder that inserts at the end of `block`.
    #[must_use]
    pub fn at_end(self, block: Block<'a>) -> Self {
        Self {
            block,
            anchor: None,
            ..self
        }
    }

    /// A builder that inserts before `op`.
    #[must_use]
    pub fn before(self, op: Op<'a>) -> Self {
        Self {
            block: op.block(),
            anchor: Some(op),
            ..self
        }
    }

    /// The block that the builder inserts into.
    pub fn block(self) -> Block<'a> {
        self.block
    }

    /// Starts an operation of any dialect.
    pub fn op(self, name: &str) -> OpBuilder<'a> {
        // melior keeps only a pointer to the name, so it must be one that the context owns.
        let name = self.context().string(name).as_string().unwrap_or_default();
        OpBuilder {
            builder: self,
            state: OperationBuilder::new(name, self.location.0),
        }
    }

    /// Inserts a copy of `op` with other operands and with empty regions.
    pub fn copy(self, op: Op<'a>, operands: &[Value<'a>]) -> Op<'a> {
        self.position();
        let copy = Op(self.rewriter.clone_op_without_regions(op.0));
        mutable(copy).set_operands(&bare(operands));
        copy
    }

    /// Inserts a copy of `op` with the same operands, including the contents of its regions.
    pub fn deep_copy(self, op: Op<'a>) -> Op<'a> {
        self.position();
        Op(self.rewriter.clone_op(op.0))
    }

    /// Appends a block to a region of `op`, and returns a builder at the end of that block.
    #[must_use]
    pub fn add_block(self, op: Op<'a>, region: usize, arguments: &[Type<'a>]) -> Self {
        let arguments = arguments.iter().map(|ty| (ty.0, self.location.0));
        let region = op.0.region(region).expect("the region exists");
        let block = region.append_block(melior::ir::Block::new(&arguments.collect_vec()));
        self.at_end(Block(block))
    }

    /// Inserts a block argument at position `index`.
    pub fn insert_argument(self, block: Block<'a>, index: usize, ty: Type<'a>) -> Value<'a> {
        assert!(index <= block.0.argument_count(), "the position exists");
        Value(block.0.insert_argument(index, ty.0, self.location.0))
    }

    fn position(self) {
        match self.anchor {
            Some(op) => self.rewriter.set_insertion_point_before(op.0),
            None => self.rewriter.set_insertion_point_to_end(self.block.0),
        }
    }
}

impl<'a> OpBuilder<'a> {
    pub(crate) fn context(&self) -> Context<'a> {
        self.builder.context()
    }

    /// Adds operands.
    pub fn operands(mut self, values: &[Value<'a>]) -> Self {
        self.state = self.state.add_operands(&bare(values));
        self
    }

    /// Adds all operands, for an operation with several variadic groups.
    pub fn segments(self, groups: &[&[Value<'a>]]) -> Self {
        let sizes = groups.iter().map(|group| group.len()).collect_vec();
        let sizes = self.builder.context().segment_sizes(&sizes);
        self.operands(&groups.concat())
            .attribute("operandSegmentSizes", sizes)
    }

    /// Adds results.
    pub fn results(mut self, types: &[Type<'a>]) -> Self {
        let types = types.iter().map(|ty| ty.0).collect_vec();
        self.state = self.state.add_results(&types);
        self
    }

    /// Adds an attribute; `None` adds nothing.
    pub fn attribute(mut self, name: &str, value: impl Into<Option<Attribute<'a>>>) -> Self {
        if let Some(value) = value.into() {
            let context = self.builder.context();
            let name = Identifier::new(context.melior(), name);
            self.state = self.state.add_attributes(&[(name, value.0)]);
        }
        self
    }

    /// Adds empty regions, for [`Builder::add_block`] to fill.
    pub fn regions(mut self, count: usize) -> Self {
        for _ in 0..count {
            self.state = self.state.add_regions([Region::new()]);
        }
        self
    }

    /// Inserts the operation.
    pub fn build(self) -> Op<'a> {
        let operation = self.state.build().expect("no result type is inferred");
        self.builder.position();
        let raw = self.builder.rewriter.insert(operation).to_raw();
        // SAFETY: the block owns the operation now, and nothing is erased during 'a.
        Op(unsafe { OperationRef::from_raw(raw) })
    }

    /// Inserts the operation, with one result of this type.
    pub fn value(self, ty: Type<'a>) -> Value<'a> {
        self.results(&[ty]).build().result(0)
    }
}

pub(super) fn bare<'a>(values: &[Value<'a>]) -> Vec<melior::ir::Value<'a, 'a>> {
    values.iter().map(|value| value.0).collect()
}

pub(super) fn mutable(op: Op<'_>) -> OperationRefMut<'_, '_> {
    // SAFETY: handles are plain pointers, so no Rust reference to the operation is aliased.
    unsafe { OperationRefMut::from_raw(op.0.to_raw()) }
}
