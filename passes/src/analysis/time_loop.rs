//! Time loops: their step counts, and how they swap their fields between steps.

use halocline_core::element::Scalar;
use halocline_dialects::{
    ir::{
        Function, Op, Rewriter, Use, Value,
        ops::{func, scf},
    },
    stencil::{Load, Stage, Store},
};
use itertools::Itertools;

use super::{Memory, is_carried};

/// An `scf.for` between stages, with constant bounds.
#[derive(Clone, Copy)]
pub struct TimeLoop<'a> {
    /// The operation.
    pub op: Op<'a>,
    /// The number of iterations.
    pub steps: i64,
    first: i64,
    stride: i64,
}

impl<'a> TimeLoop<'a> {
    /// All time loops in `op`, with outer loops before the loops inside them.
    pub fn all_in(op: Op<'a>) -> Vec<Self> {
        let ops = Stage::skeleton(op).into_iter();
        ops.filter_map(Self::of).collect()
    }

    /// The time loops of a function that are not nested in another.
    pub fn outermost(function: Function<'a>) -> Vec<Self> {
        let ops = function.body().ops().into_iter();
        ops.filter_map(Self::of).collect()
    }

    /// Views an operation between stages as a time loop, if it is an `scf.for` with constant bounds
    /// and a positive step.
    pub fn of(op: Op<'a>) -> Option<Self> {
        op.is(scf::FOR).then_some(())?;
        let [first, end, stride] = [0, 1, 2].map(|n| op.operand(n).constant()?.as_integer());
        let (first, stride) = (first?, stride.filter(|&stride| stride > 0)?);
        let length = end?.checked_sub(first)?.max(0);
        Some(Self {
            op,
            steps: length.checked_add(stride - 1)? / stride,
            first,
            stride,
        })
    }

    /// The value of the induction variable in iteration `step`; `None` if it overflows an `i64`.
    pub fn counter(self, step: i64) -> Option<i64> {
        self.first.checked_add(step.checked_mul(self.stride)?)
    }

    /// The type of the induction variable.
    pub fn counter_type(self) -> Scalar {
        let ty = self.op.operand(0).ty();
        ty.as_scalar().unwrap_or(Scalar::Index)
    }

    /// The initial values of the loop-carried fields.
    pub fn fields(self) -> Vec<Value<'a>> {
        self.op.operands().split_off(3)
    }

    /// Changes the loop to run `steps` iterations. Returns `None` if the new upper bound does not
    /// fit the type of the induction variable.
    pub fn set_steps(self, rewriter: &Rewriter<'a>, steps: i64) -> Option<()> {
        let (user, scalar) = (self.op, self.counter_type());
        let end = self.counter(steps)?;
        (end >> (scalar.bits() - 1) <= 0).then_some(())?;
        let end = rewriter.before(user).integer(end, scalar);
        rewriter.replace_use(Use { user, operand: 1 }, end);
        Some(())
    }

    /// How the loop permutes the function's arguments in each step: entry `n` is the argument whose
    /// array takes the role of argument `n` in the next step. Swapping two gives `[1, 0]`.
    ///
    /// Returns `None` unless calling the function twice is equivalent to running the loop for twice
    /// as many steps. The function must have been through `stencil-raise`.
    pub fn rotation(self, function: Function<'a>) -> Option<Vec<usize>> {
        let (body, arguments) = (self.op.body(), function.body().arguments());
        let ops = Stage::skeleton(*function);
        let is_constant = |load: Load<'a>| {
            let memory = Memory::of(load.field());
            let mut stores = ops.iter().copied().filter_map(Store::of);
            !is_carried(memory.base)
                && stores.all(|store| !Memory::of(store.field()).may_alias(&memory))
        };
        let is_idle = |op: Op<'a>| {
            op == self.op
                || op.is(func::RETURN)
                || op.is_pure()
                || Load::of(op).is_some_and(is_constant)
        };
        let is_plain = !body.argument(0).is_used()
            && Self::all_in(*function).len() == 1
            && function.body().ops().into_iter().all(is_idle);
        is_plain.then_some(())?;

        let role = |field: Value<'a>| {
            let position = arguments.iter().position(|&each| each == field);
            position.filter(|_| field.uses().len() == 1)
        };
        let roles: Vec<usize> = self.fields().into_iter().map(role).collect::<Option<_>>()?;
        let mut rotation = (0..arguments.len()).collect_vec();
        for (&role, next) in roles.iter().zip(body.yielded()) {
            let slot = body.arguments()[1..].iter().position(|&each| each == next);
            rotation[role] = roles[slot?];
        }
        Some(rotation)
    }
}
