//! Outlines each outermost `scf.parallel` into a kernel that runs a range of tasks.
//!
//! A task is a row along the first dimension, or a chunk of a row if there are few rows. The host
//! function calls the kernel on all tasks, and the runtime divides them among the cores.
//!
//! ```text
//! scf.parallel (%i, %j) = (0, 0) to (64, 512)    call @f_kernel0(0, 512, %a)
//!   ... %a[%j, %i] ...                           module {
//!                                                  func @f_kernel0(%begin, %end, %a)
//!                                                    scf.for %j = %begin to %end
//!                                                      scf.for %i = 0 to 64 ...
//! ```

use std::{
    collections::{HashMap, HashSet},
    ops::RangeFrom,
};

use halocline_core::{diagnostic::Result, element::Scalar};
use halocline_dialects::{
    ir::{
        Attribute, Block, Builder, Comparison, Function, Module, Op, Rewriter, Value,
        ops::{Property, arith, builtin, func, gpu, llvm, memref, scf},
    },
    schedule::{BLOCK_ROWS, VECTOR},
};
use itertools::Itertools;

use crate::{
    lower::{
        kernel::{
            capture::{captured, redirect, sink_scalars},
            parallel::{
                Dimension, ceil_div, digits, dissolve, is_outermost, scaled, with_constant,
            },
            require_loops, stray,
        },
        loops::is_streaming,
    },
    manager::{Options, Pass},
};

pub const PASS: Pass = Pass::new(
    "convert-loops-to-cpu",
    "Outline outermost parallel loops into kernels whose tasks the cores share",
    run,
);

/// Rows are split into chunks until there are about this many tasks, enough to balance the load.
const ENOUGH_TASKS: i64 = 1024;

/// A chunk of a row is a multiple of this many points, unless the loop's body contains a loop.
const CHUNK_POINTS: i64 = 256;

/// The value of `seq_cst` in the `llvm` dialect's enum of atomic orderings.
const SEQUENTIALLY_CONSISTENT: i64 = 7;

fn run(module: &mut Module, _: &Options) -> Result<()> {
    require_loops(module)?;
    let is_gpu = |op: &Op| op.dialect() == gpu::DIALECT;
    if let Some(op) = module.root().descendants().into_iter().find(is_gpu) {
        let error = op.error(format!("the CPU cannot run `{}`", op.name()));
        return Err(error.note("use the target `cuda`, or leave the GPU passes out"));
    }
    module.edit(|root, rewriter| {
        let mut outliner = Outliner::new(root, rewriter);
        for function in Function::all_in(root) {
            if stray::is_unstructured(function) {
                outliner.whole_function(function)?;
                continue;
            }
            stray::enclose(*function, rewriter)?;
            let loops = function
                .descendants()
                .into_iter()
                .filter(|&op| is_outermost(op));
            for parallel in loops.collect_vec() {
                outliner.parallel_loop(function, parallel)?;
            }
        }
        Ok(())
    })?;
    // With no patterns, the greedy driver only erases dead code: here, the host's copies of scalars
    // that were sunk into kernels.
    module.rewrite(&[])
}

struct Outliner<'a, 'r> {
    root: Op<'a>,
    rewriter: &'r Rewriter<'a>,
    /// A builder at the end of the nested module of kernels, which is created on first use.
    kernels: Option<Builder<'a>>,
    symbols: HashSet<String>,
    /// For each host function, the next values of `N` to try in the name `<function>_kernel<N>`.
    numbers: HashMap<Op<'a>, RangeFrom<usize>>,
}

impl<'a, 'r> Outliner<'a, 'r> {
    fn new(root: Op<'a>, rewriter: &'r Rewriter<'a>) -> Self {
        let symbol = |op: Op| Some(op.attribute("sym_name")?.as_string()?.to_owned());
        Self {
            root,
            rewriter,
            kernels: None,
            symbols: root.body().ops().into_iter().filter_map(symbol).collect(),
            numbers: HashMap::new(),
        }
    }

    fn parallel_loop(&mut self, host: Function<'a>, parallel: Op<'a>) -> Result<()> {
        let rewriter = self.rewriter;
        let dimensions = Dimension::all_of(parallel)?;
        if dimensions.iter().any(|dimension| dimension.count == 0) {
            rewriter.erase(parallel);
            return Ok(());
        }
        let (row, across) = (dimensions[0].count, &dimensions[1..]);
        let mut counts = across.iter().map(|each| each.count).collect_vec();
        let chunk = chunk_length(parallel, row, counts.iter().product());
        counts.insert(0, ceil_div(row, chunk));

        let (name, module) = (
            self.fresh_name(host),
            self.kernels().at(parallel.location()),
        );
        let (kernel, at) = module.function(&name, &[module.ty(Scalar::Index); 2]);
        let (range, one) = (kernel.body().arguments(), at.index(1));
        let (task, at) = at.serial_loop([range[0], range[1], one]);
        let is_row_whole = counts[0] == 1;
        let (mut iterations, at) = match block_tasks(parallel, &counts, chunk) {
            Some(rows) => in_blocks(at, task, &mut counts, rows),
            None => (digits(at, task, &counts), at),
        };
        let (first, end) = match is_row_whole {
            true => (iterations[0], at.index(row)),
            false => {
                let first = scaled(at, iterations[0], chunk);
                let end = with_constant(at, arith::ADDI, first, chunk);
                (first, with_constant(at, arith::MINSI, end, row))
            }
        };
        let inside;
        (iterations[0], inside) = at.serial_loop([first, end, one]);
        let numbered = dimensions.iter().zip(iterations);
        let counters = numbered.map(|(each, number)| each.counter(inside, number));
        dissolve(parallel, &counters.collect_vec(), inside, rewriter);

        if kernel.descendants().into_iter().any(is_streaming) {
            // Non-temporal stores are weakly ordered. The fence makes them visible before the
            // thread signals that the kernel has finished.
            let end = rewriter.before(kernel.body().terminator().expect("a function returns"));
            let ordering = end.context().integer(SEQUENTIALLY_CONSISTENT, Scalar::I64);
            end.op(llvm::FENCE).attribute("ordering", ordering).build();
        }
        sink_scalars(*kernel, rewriter.at_start(kernel.body()), rewriter);
        let arguments = captured(*kernel);
        let parameters = arguments
            .iter()
            .map(|&value| (value, append(module, kernel, value)));
        redirect(*kernel, &parameters.collect::<HashMap<_, _>>(), rewriter);
        self.call(
            rewriter.before(parallel),
            kernel,
            counts.iter().product(),
            &arguments,
        );
        Ok(())
    }

    /// Outlines a whole function as a kernel of one task, for functions whose loops have already
    /// been lowered to branches.
    fn whole_function(&mut self, host: Function<'a>) -> Result<()> {
        let (rewriter, context) = (self.rewriter, host.context());
        let (name, module) = (self.fresh_name(host), self.kernels().at(host.location()));
        let kernel = Function::of(module.deep_copy(*host)).expect("it is a copy of a function");
        rewriter.set_attribute(*kernel, "sym_name", context.string(&name));
        rewriter.set_attribute(*kernel, "arg_attrs", None);
        for (annotation, _) in kernel.annotations() {
            rewriter.set_attribute(*kernel, &annotation, None);
        }
        for _ in 0..2 {
            module.insert_argument(kernel.body(), 0, module.ty(Scalar::Index));
        }

        let types = host.body().arguments().into_iter().map(Value::ty);
        let (caller, at) = rewriter
            .before(*host)
            .function(host.symbol(), &types.collect_vec());
        rewriter.set_attribute(*caller, "arg_attrs", host.attribute("arg_attrs"));
        for (annotation, value) in host.annotations() {
            rewriter.set_attribute(*caller, &annotation, value);
        }
        let mut arguments = caller.body().arguments();
        for op in kernel.blocks().into_iter().flat_map(Block::ops) {
            if op.is(memref::DEALLOC) {
                rewriter.erase(op);
            } else if op.is(memref::ALLOC) {
                let is_carried = op
                    .result(0)
                    .users()
                    .iter()
                    .any(|u| !u.successors().is_empty());
                if !op.operands().is_empty() || is_carried && op.block() != kernel.body() {
                    let error = op.error("this buffer cannot be allocated before the kernel");
                    return Err(error.note("run `convert-loops-to-cpu` before `convert-scf-to-cf`"));
                }
                arguments.push(at.deep_copy(op).result(0));
                rewriter.replace(op, &[append(module, kernel, op.result(0))]);
            }
        }
        self.call(at, kernel, 1, &arguments);
        rewriter.erase(*host);
        Ok(())
    }

    /// Emits the call of a finished kernel. It goes through a declaration, because `func.call`
    /// cannot refer to a symbol in a nested module.
    fn call(&mut self, at: Builder<'a>, kernel: Function<'a>, tasks: i64, arguments: &[Value<'a>]) {
        let context = at.context();
        let inputs = kernel.body().arguments().into_iter().map(Value::ty);
        let ty = Attribute::from(context.function(&inputs.collect_vec(), &[]));
        self.rewriter.set_attribute(*kernel, "function_type", ty);
        at.before(self.kernels().block().parent())
            .op(func::FUNC)
            .attribute("sym_name", context.string(kernel.symbol()))
            .attribute("sym_visibility", context.string("private"))
            .attribute("function_type", ty)
            .regions(1)
            .build();
        at.op(func::CALL)
            .operands(&[at.index(0), at.index(tasks)])
            .operands(arguments)
            .attribute("callee", context.symbol(kernel.symbol()))
            .build();
    }

    fn kernels(&mut self) -> Builder<'a> {
        *self.kernels.get_or_insert_with(|| {
            let at = self.rewriter.at_end(self.root.body());
            at.add_block(at.op(builtin::MODULE).regions(1).build(), 0, &[])
        })
    }

    fn fresh_name(&mut self, host: Function<'a>) -> String {
        self.numbers
            .entry(*host)
            .or_insert(0..)
            .map(|number| format!("{}_kernel{number}", host.symbol()))
            .find(|name| self.symbols.insert(name.clone()))
            .expect("there are more numbers than symbols")
    }
}

/// Gives the kernel one more argument, of the type of `like`.
fn append<'a>(at: Builder<'a>, kernel: Function<'a>, like: Value<'a>) -> Value<'a> {
    at.insert_argument(kernel.body(), kernel.body().arguments().len(), like.ty())
}

/// The number of tasks along j (the last dimension but one) in a cache block, from `block_rows`.
/// `None` if the key is unset or 0, or if one block would cover the loop.
fn block_tasks(parallel: Op, counts: &[i64], chunk: i64) -> Option<i64> {
    let rows_per_task = if counts.len() == 2 {
        chunk * lanes(parallel)
    } else {
        1
    };
    let tasks = parallel
        .schedule()
        .get(BLOCK_ROWS)
        .map(|rows| ceil_div(rows, rows_per_task));
    tasks.filter(|tasks| matches!(counts, [.., all, _] if (1..*all).contains(tasks)))
}

/// The number of points that one iteration of the first dimension computes: the vector width, or 1.
fn lanes(parallel: Op) -> i64 {
    let lanes = parallel.schedule().get(VECTOR);
    let is_vectorized = !parallel.descendants().iter().any(|op| op.is(scf::PARALLEL));
    lanes.filter(|_| is_vectorized).unwrap_or(1)
}

/// Splits `task` into an iteration number for each dimension, ordered for cache blocking: each
/// block of up to `rows` rows goes through all levels before the next. Also returns a builder for
/// the task's code. The last block is padded with idle tasks, which `counts` is updated to include.
fn in_blocks<'a>(
    at: Builder<'a>,
    task: Value<'a>,
    counts: &mut Vec<i64>,
    rows: i64,
) -> (Vec<Value<'a>>, Builder<'a>) {
    let (place, all) = (counts.len() - 2, counts[counts.len() - 2]);
    let blocks = ceil_div(all, rows);
    counts[place] = ceil_div(all, blocks);
    counts.push(blocks);
    let mut digits = digits(at, task, counts);
    let first = scaled(
        at,
        digits.pop().expect("it has just been added"),
        counts[place],
    );
    digits[place] = at.compute(arith::ADDI, &[first, digits[place]]);
    let is_inside = at.compare(Comparison::Lt, digits[place], at.index(all));
    (digits, at.when(is_inside))
}

/// The number of iterations of the first dimension in one task.
fn chunk_length(parallel: Op, row: i64, rows: i64) -> i64 {
    let is_loop = |op: Op| op.is(scf::PARALLEL) || op.has(Property::SerialLoop);
    let has_inner_loop = parallel.descendants().into_iter().any(is_loop);
    let unit = if has_inner_loop {
        1
    } else {
        CHUNK_POINTS / lanes(parallel)
    };
    let chunks = ceil_div(ENOUGH_TASKS, rows);
    ceil_div(ceil_div(row, chunks), unit).saturating_mul(unit)
}
