//! Read-only handles to operations, blocks, values and locations.

use std::{
    ffi::CString,
    fmt,
    hash::{Hash, Hasher},
    iter::successors,
};

use halocline_core::diagnostic::{Diagnostic, Place};
use melior::ir::{
    AttributeLike, BlockLike, BlockRef, OperationRef, RegionLike, TypeLike, ValueLike,
    block::BlockArgument,
    operation::{OperationLike, OperationResult},
};

use super::{Attribute, Context, Type, ffi, narrow};

/// An operation.
#[derive(Clone, Copy)]
pub struct Op<'a>(pub(crate) OperationRef<'a, 'a>);

/// A block of operations.
#[derive(Clone, Copy)]
pub struct Block<'a>(pub(crate) BlockRef<'a, 'a>);

/// The result of an operation, or the argument of a block.
#[derive(Clone, Copy)]
pub struct Value<'a>(pub(crate) melior::ir::Value<'a, 'a>);

/// Where an operation comes from, and what the user called it.
#[derive(Clone, Copy)]
pub struct Location<'a>(pub(crate) melior::ir::Location<'a>);

/// One operand of one operation.
#[derive(Clone, Copy, Debug)]
pub struct Use<'a> {
    /// The operation.
    pub user: Op<'a>,
    /// The operand's position.
    pub operand: usize,
}

macro_rules! compare_by_address {
    ($($handle:ident),*) => {$(
        impl PartialEq for $handle<'_> {
            fn eq(&self, other: &Self) -> bool {
                self.0.to_raw().ptr == other.0.to_raw().ptr
            }
        }
        impl Eq for $handle<'_> {}
        impl Hash for $handle<'_> {
            fn hash<H: Hasher>(&self, state: &mut H) {
                self.0.to_raw().ptr.hash(state);
            }
        }
        impl fmt::Debug for $handle<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.0, f)
            }
        }
    )*};
}
compare_by_address!(Op, Block, Value);

impl<'a> Op<'a> {
    /// Its full name, such as `arith.addf`.
    pub fn name(self) -> &'a str {
        let raw = self.0.name().as_string_ref().to_raw();
        // SAFETY: the context owns its identifiers, and outlives 'a.
        let name = unsafe { melior::StringRef::from_raw(raw) };
        name.as_str().unwrap_or("?")
    }

    /// Whether it has this name.
    pub fn is(self, name: &str) -> bool {
        self.0.name().as_string_ref() == melior::StringRef::new(name)
    }

    /// A number that tells it from all other operations that exist now, and that borrows nothing.
    #[doc(hidden)]
    pub fn identity(self) -> usize {
        self.0.to_raw().ptr.addr()
    }

    /// The maker of types and attributes.
    pub fn context(self) -> Context<'a> {
        Context(self.0.context())
    }

    /// Where it comes from.
    pub fn location(self) -> Location<'a> {
        Location(self.0.location())
    }

    /// An error at this operation.
    pub fn error(self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::at(self.location().place(), message)
    }

    /// Reports a broken rule to MLIR, for a verifier.
    pub(crate) fn emit_error(self, message: &str) {
        let message = CString::new(message).unwrap_or_default();
        // SAFETY: the message outlives the call.
        unsafe { mlir_sys::mlirEmitError(self.location().0.to_raw(), message.as_ptr()) };
    }

    /// Its operands.
    pub fn operands(self) -> Vec<Value<'a>> {
        self.0.operands().map(Value).collect()
    }

    /// One operand. Panics if there is no such.
    pub fn operand(self, index: usize) -> Value<'a> {
        Value(self.0.operand(index).expect("the operand exists"))
    }

    /// The operands of one variadic group.
    pub fn segment(self, group: usize) -> Vec<Value<'a>> {
        let sizes = self.segment_sizes();
        let start: usize = sizes[..group].iter().sum();
        let positions = start..start + sizes[group];
        positions.map(|index| self.operand(index)).collect()
    }

    pub(crate) fn segment_sizes(self) -> Vec<usize> {
        let sizes = self.attribute("operandSegmentSizes");
        let sizes = sizes.and_then(Attribute::as_integers).unwrap_or_default();
        sizes.into_iter().map(|size| size as usize).collect()
    }

    /// Its results.
    pub fn results(self) -> Vec<Value<'a>> {
        self.0.results().map(|r| Value(r.into())).collect()
    }

    pub(crate) fn first_result(self) -> Option<Value<'a>> {
        (self.0.result_count() > 0).then(|| self.result(0))
    }

    /// One result. Panics if there is no such.
    pub fn result(self, index: usize) -> Value<'a> {
        Value(self.0.result(index).expect("the result exists").into())
    }

    /// The attribute of this name.
    pub fn attribute(self, name: &str) -> Option<Attribute<'a>> {
        self.0.attribute(name).ok().map(Attribute)
    }

    /// The attributes that are no part of the operation's definition.
    pub fn annotations(self) -> Vec<(String, Attribute<'a>)> {
        (0..self.0.discardable_attribute_count())
            .filter_map(|index| {
                let (name, value) = self.0.discardable_attribute_at(index).ok()?;
                let name = name.as_string_ref().as_str().ok()?.to_owned();
                Some((name, Attribute(value)))
            })
            .collect()
    }

    /// Equal for operations of one context with the same name, attributes and types of results.
    #[doc(hidden)]
    pub fn likeness(self) -> Vec<usize> {
        let attributes = self
            .0
            .attributes()
            .flat_map(|(name, value)| [name.to_raw().ptr.addr(), value.to_raw().ptr.addr()]);
        let types = self
            .0
            .results()
            .map(|result| result.r#type().to_raw().ptr.addr());
        let name = self.0.name().to_raw().ptr.addr();
        [name].into_iter().chain(attributes).chain(types).collect()
    }

    /// The number of its regions.
    pub fn region_count(self) -> usize {
        self.0.region_count()
    }

    /// The first block of a region, if it has one.
    pub fn region(self, index: usize) -> Option<Block<'a>> {
        self.0.region(index).ok()?.first_block().map(Block)
    }

    /// The first block of its first region. Panics if there is none.
    pub fn body(self) -> Block<'a> {
        self.region(0).expect("the operation has a body")
    }

    /// All blocks of all its regions.
    pub fn blocks(self) -> Vec<Block<'a>> {
        let firsts = self.0.regions().map(|region| region.first_block());
        let all = firsts.flat_map(|first| successors(first, |block| block.next_in_region()));
        all.map(Block).collect()
    }

    /// The blocks that a branch may jump to.
    pub fn successors(self) -> Vec<Block<'a>> {
        self.0.successors().map(Block).collect()
    }

    /// The block that holds it. Panics for a module.
    pub fn block(self) -> Block<'a> {
        Block(self.0.block().expect("the operation is in a block"))
    }

    /// The operations around it, from the inside out.
    pub fn ancestors(self) -> impl Iterator<Item = Op<'a>> {
        successors(self.0.parent_operation(), |op| op.parent_operation()).map(Op)
    }

    /// Itself, or the operation around it, that lies directly in `block`.
    pub fn ancestor_in(self, block: Block<'a>) -> Option<Op<'a>> {
        let mut outwards = [self].into_iter().chain(self.ancestors());
        outwards.find(|op| op.0.block().map(Block) == Some(block))
    }

    /// The operations after it in its block.
    pub fn following(self) -> impl Iterator<Item = Op<'a>> {
        successors(self.0.next_in_block(), |op| op.next_in_block()).map(Op)
    }

    /// Whether `other` comes later in the same block.
    pub fn is_before(self, other: Self) -> bool {
        self.block() == other.block() && self.0.is_before_in_block(other.0)
    }

    /// Every operation inside it, in the order written.
    pub fn descendants(self) -> Vec<Op<'a>> {
        fn collect<'a>(op: Op<'a>, found: &mut Vec<Op<'a>>) {
            for inner in op.blocks().into_iter().flat_map(Block::iter) {
                found.push(inner);
                if inner.region_count() > 0 {
                    collect(inner, found);
                }
            }
        }
        let mut found = Vec::new();
        collect(self, &mut found);
        found
    }

    /// The values from outside that it uses, as operands or in its regions.
    pub fn captures(self) -> Vec<Value<'a>> {
        let inner = self.descendants().into_iter().flat_map(Op::operands);
        let mut captured = self.operands();
        captured.extend(inner.filter(|value| !value.is_inside(self)));
        captured
    }

    /// Whether it and all that it holds keep the rules. If not, the context hears why.
    pub(super) fn is_valid(self) -> bool {
        self.0.verify()
    }

    /// Whether it neither reads, writes nor allocates memory.
    pub fn is_pure(self) -> bool {
        // SAFETY: the handle is alive.
        unsafe { ffi::haloclineHasNoEffects(self.0.to_raw()) }
    }
}

impl<'a> Block<'a> {
    /// Its operations.
    pub fn ops(self) -> Vec<Op<'a>> {
        self.iter().collect()
    }

    pub(super) fn iter(self) -> impl Iterator<Item = Op<'a>> {
        successors(self.0.first_operation(), |op| op.next_in_block()).map(Op)
    }

    /// Its arguments.
    pub fn arguments(self) -> Vec<Value<'a>> {
        let positions = 0..self.0.argument_count();
        positions.map(|index| self.argument(index)).collect()
    }

    /// One argument. Panics if there is no such.
    pub fn argument(self, index: usize) -> Value<'a> {
        Value(self.0.argument(index).expect("the argument exists").into())
    }

    /// Its last operation, if that ends blocks.
    pub fn terminator(self) -> Option<Op<'a>> {
        self.0.terminator().map(Op)
    }

    /// The operands of its terminator.
    pub fn yielded(self) -> Vec<Value<'a>> {
        self.terminator().map(Op::operands).unwrap_or_default()
    }

    /// The operation that holds it.
    pub fn parent(self) -> Op<'a> {
        Op(self.0.parent_operation().expect("blocks are attached"))
    }
}

impl<'a> Value<'a> {
    /// Its type.
    pub fn ty(self) -> Type<'a> {
        Type(self.0.r#type())
    }

    /// Where it is defined.
    pub fn location(self) -> Location<'a> {
        Location(self.0.location())
    }

    /// The operation whose result it is.
    pub fn producer(self) -> Option<Op<'a>> {
        self.as_result().map(|result| Op(result.owner()))
    }

    fn as_result(self) -> Option<OperationResult<'a, 'a>> {
        narrow(self.0.is_operation_result(), self.0)
    }

    /// The block in which it is defined.
    pub fn block(self) -> Block<'a> {
        match self.producer() {
            Some(op) => op.block(),
            // SAFETY: a value that is no result is an argument, and its block lives as long.
            None => Block(unsafe {
                BlockRef::from_raw(mlir_sys::mlirBlockArgumentGetOwner(self.0.to_raw()))
            }),
        }
    }

    /// Its position among the results of its operation, or the arguments of its block.
    pub fn position(self) -> usize {
        match self.as_result() {
            Some(result) => result.result_number(),
            None => BlockArgument::try_from(self.0).map_or(0, |a| a.argument_number()),
        }
    }

    /// Whether it is defined in a region of `op`.
    pub fn is_inside(self, op: Op<'a>) -> bool {
        let parent = self.block().parent();
        parent == op || parent.ancestors().any(|outer| outer == op)
    }

    /// Its uses. Their order is not that of the program.
    pub fn uses(self) -> Vec<Use<'a>> {
        let mut uses = Vec::new();
        // SAFETY: the list is only read, and its users live as long as the value.
        unsafe {
            let mut next = mlir_sys::mlirValueGetFirstUse(self.0.to_raw());
            while !mlir_sys::mlirOpOperandIsNull(next) {
                uses.push(Use {
                    user: Op(OperationRef::from_raw(mlir_sys::mlirOpOperandGetOwner(
                        next,
                    ))),
                    operand: mlir_sys::mlirOpOperandGetOperandNumber(next) as usize,
                });
                next = mlir_sys::mlirOpOperandGetNextUse(next);
            }
        }
        uses
    }

    /// The operation of each use.
    pub fn users(self) -> Vec<Op<'a>> {
        self.uses().into_iter().map(|each| each.user).collect()
    }

    /// Whether anything uses it.
    pub fn is_used(self) -> bool {
        // SAFETY: the handle is alive.
        unsafe { !mlir_sys::mlirOpOperandIsNull(mlir_sys::mlirValueGetFirstUse(self.0.to_raw())) }
    }

    /// Its value, if it is an `arith.constant`.
    pub fn constant(self) -> Option<Attribute<'a>> {
        let producer = self.producer().filter(|op| op.is("arith.constant"))?;
        producer.attribute("value")
    }
}

impl Location<'_> {
    /// The position in the source, if it has one there.
    pub fn place(self) -> Option<Place> {
        let location = self.0;
        if location.is_name() {
            Self(location.name_child_location()).place()
        } else if location.is_fused() && location.fused_num_locations() > 0 {
            Self(location.fused_location(0)).place()
        } else if location.is_file_line_col_range() {
            // MLIR calls a source without a name `-`; other files come from a `loc(...)` in the text.
            let file = location.file_line_col_range_filename();
            (identifier(file) == Some("-")).then(|| Place {
                line: location.file_line_col_range_start_line(),
                column: location.file_line_col_range_start_column(),
            })
        } else {
            None
        }
    }

    /// The user's name for what is defined here.
    pub fn name(self) -> Option<String> {
        let name = self.0.is_name().then(|| self.0.name_value())?;
        identifier(name).map(str::to_owned)
    }
}

/// The text of an identifier. melior's own way panics if that is empty.
fn identifier<'a>(identifier: melior::ir::Identifier<'a>) -> Option<&'a str> {
    // SAFETY: the context owns its identifiers, and outlives 'a.
    unsafe { super::attribute::text(identifier.as_string_ref().to_raw()) }
}
