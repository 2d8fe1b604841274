//! The calls that a caller has made, and that have not been launched yet.

use std::{ops::Range, sync::Arc};

use halocline_core::geometry::{Axes, Point, add};
use halocline_runtime::binding::{Argument, Binding, View};
use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{
    arrays::{Located, may_meet, merge, overlaps},
    callee::{Callee, Calls},
    issue::Issue,
    sequence::{Operand, Step},
    windows::{Deduplicated, WINDOW, Window, link, window_at},
};
use crate::driver::embed::{Fault, Place, Result, Site, Stencil};

/// The most distinct steps that a queue remembers before it should be launched in full.
const MAX_DISTINCT: usize = 1 << 16;

/// The most steps that wait behind a new window, so that their groups are compiled beside its own.
const MAX_WAITING: usize = 1 << 13;

/// Deferred calls on one device and stream, with the caller's own work between them.
#[derive(Default)]
pub struct Queue {
    /// Identifies the queue until it is launched in full.
    token: Arc<()>,
    place: Option<Place>,
    /// Each step so far, once. Its arrays are indices into `views`.
    distinct: IndexSet<Step<Arc<Callee>>, FxBuildHasher>,
    /// The waiting steps, as indices into `distinct`.
    steps: Vec<usize>,
    /// For each step, the words of its parameters, as in [`Binding::words`].
    words: Vec<Vec<u64>>,
    views: Vec<(View, Axes)>,
    /// The indices of the views at each address.
    at_address: FxHashMap<usize, Vec<usize>>,
    binding: Binding,
    /// The windows that have been cut from the first steps, and wait because one needs compiling.
    windows: Vec<Window>,
}

/// A call that a queue has accepted. It can be repeated unchecked until the queue is launched in full.
pub struct Accepted {
    queue: Arc<()>,
    step: usize,
    words: Vec<u64>,
}

/// What became of a call that was offered to a queue.
pub enum Deferral {
    /// It waits in the queue.
    Accepted(Accepted),
    /// Its domain is empty, so it does nothing.
    Empty,
    /// It must run by itself, after the calls before it, for this reason.
    Refused(String),
}

/// How much of a queue to launch.
#[derive(Clone, Copy, PartialEq)]
pub enum Amount {
    /// Every step.
    All,
    /// The earlier steps. The rest show which of their stores are dead.
    Beginning,
}

impl Queue {
    /// Whether no step is waiting.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// Whether so many steps are waiting that the [`Amount::Beginning`] should be launched.
    pub fn is_long(&self) -> bool {
        self.steps.len() >= self.cut() + WINDOW
    }

    /// Whether the queue remembers so many distinct steps that [`Amount::All`] should be launched.
    pub fn is_crowded(&self) -> bool {
        self.distinct.len() > MAX_DISTINCT
    }

    /// The number of steps that the waiting windows launch.
    fn cut(&self) -> usize {
        self.windows.iter().map(Window::length).sum()
    }

    /// Checks a call as [`Stencil::call`] does, and defers it.
    pub fn push(
        &mut self,
        stencil: &Stencil,
        place: Place,
        domain: Option<Point>,
        arguments: &[Argument],
    ) -> Result<Deferral> {
        if domain.is_some_and(|sizes| sizes.iter().min() == Some(&0)) {
            return Ok(Deferral::Empty);
        }
        let known = self.views.len();
        let (callee, operands) = self.bind(stencil, place, domain, arguments)?;
        self.binding
            .check_outputs(&callee.outline)
            .map_err(Fault::Arguments.of())?;
        let is_elsewhere = match place {
            Place::Gpu { .. } if self.views.len() > known => !self.is_on_device(place, known)?,
            _ => false,
        };
        let refusals = [
            (place == Place::Vulkan, "runs on copies of its arrays"),
            (
                self.place.is_some_and(|own| own != place),
                "runs on another device or stream",
            ),
            (is_elsewhere, "has an array outside the GPU's own memory"),
            (callee.outline.is_model, "has control flow or assertions"),
            (
                self.binding.needs_staging(),
                "has an input that overlaps an output, or a number without an array",
            ),
        ];
        if let Some((_, why)) = refusals.iter().find(|refusal| refusal.0) {
            return Ok(Deferral::Refused(format!("`{}` {why}", callee.name())));
        }
        self.place = Some(place);
        let words = self.binding.words.clone();
        let step = self.append(Step::Call(callee, operands), words.clone());
        Ok(Deferral::Accepted(Accepted {
            queue: self.token.clone(),
            step,
            words,
        }))
    }

    /// Defers an accepted call again, on the same arrays. `scalars` has the number and the bits of each
    /// scalar parameter.
    pub fn repeat(&mut self, call: &Accepted, scalars: &[(usize, u64)]) {
        assert!(
            Arc::ptr_eq(&call.queue, &self.token),
            "the call is of an earlier queue"
        );
        let mut words = call.words.clone();
        for &(parameter, bits) in scalars {
            words[parameter] = bits;
        }
        self.steps.push(call.step);
        self.words.push(words);
    }

    fn append(&mut self, step: Step<Arc<Callee>>, words: Vec<u64>) -> usize {
        let (number, _) = self.distinct.insert_full(step);
        self.steps.push(number);
        self.words.push(words);
        number
    }

    /// One call as a sequence. `None` if its plan depends on more than a sequence says.
    pub(crate) fn of_one_call(
        stencil: &Stencil,
        place: Place,
        domain: Option<Point>,
        arguments: &[Argument],
    ) -> Option<Calls> {
        let mut queue = Self::default();
        let (callee, operands) = queue.bind(stencil, place, domain, arguments).ok()?;
        queue.append(Step::Call(callee, operands), Vec::new());
        (place != Place::Vulkan && !queue.binding.needs_staging()).then(|| queue.sequence(&[]))
    }

    fn bind(
        &mut self,
        stencil: &Stencil,
        place: Place,
        domain: Option<Point>,
        arguments: &[Argument],
    ) -> Result<(Arc<Callee>, Vec<Option<Operand>>)> {
        let fitted = stencil.bind(place.machine(), domain, arguments, &mut self.binding)?;
        let mut operands = vec![None; arguments.len()];
        for (parameter, origin) in self.binding.origins().collect_vec() {
            let field = fitted.outline.signature.parameters[parameter]
                .field
                .as_ref();
            if let (Argument::Array(view), Some(field)) = (&arguments[parameter], field) {
                operands[parameter] = Some(Operand {
                    array: self.number(view, field.axes),
                    origin,
                });
            }
        }
        Ok((stencil.callee(&fitted), operands))
    }

    /// Whether the views from the number `first` on lie in the memory of the GPU at `place`.
    fn is_on_device(&self, place: Place, first: usize) -> Result<bool> {
        let Site::Gpu(gpu) = place.enter().map_err(Fault::Device.of())? else {
            return Ok(false);
        };
        let mut addresses = self.views[first..].iter().map(|view| view.0.address);
        Ok(addresses.all(|address| gpu.reaches(address) && gpu.is_device_memory(address)))
    }

    /// Notes a piece of the caller's own work, which reads or writes no arrays but `views`.
    pub fn push_foreign(&mut self, views: &[View]) {
        let arrays = views
            .iter()
            .map(|view| self.number(view, Axes::leading(0)))
            .collect();
        self.append(Step::Foreign(arrays), Vec::new());
    }

    fn number(&mut self, view: &View, axes: Axes) -> usize {
        let (numbers, views) = (
            self.at_address.entry(view.address).or_default(),
            &mut self.views,
        );
        let kind = |of: &View, axes| (of.element, of.rank, of.shape, of.strides, axes);
        let known = numbers
            .iter()
            .find(|&&n| kind(&views[n].0, views[n].1) == kind(view, axes));
        known.copied().unwrap_or_else(|| {
            numbers.push(views.len());
            views.push((*view, axes));
            views.len() - 1
        })
    }

    /// The waiting steps as a sequence. Nothing else can reach the arrays at the addresses `orphans`.
    pub(crate) fn sequence(&self, orphans: &[usize]) -> Calls {
        self.window(0..self.steps.len(), orphans).expand()
    }

    fn window(&self, steps: Range<usize>, orphans: &[usize]) -> Deduplicated {
        let (steps, later) = (&self.steps[steps.clone()], &self.steps[steps.end..]);
        let mut orphans = orphans.to_vec();
        for &step in later {
            orphans.retain(|&orphan| {
                self.distinct[step]
                    .arrays()
                    .all(|view| self.views[view].0.address != orphan)
            });
        }
        let located = |number: usize| {
            let (view, axes) = &self.views[number];
            let mut located = Located::of(view, *axes);
            located.array.is_temporary = orphans.contains(&view.address);
            located
        };
        let mut numbers = IndexSet::with_hasher(FxBuildHasher);
        let order = steps
            .iter()
            .map(|&step| numbers.insert_full(step).0)
            .collect();
        let steps = numbers.iter().map(|&number| &self.distinct[number]);
        let operands = steps.clone().flat_map(|step| match step {
            Step::Call(_, operands) => &operands[..],
            Step::Foreign(_) => &[],
        });
        let used: IndexSet<_, FxBuildHasher> =
            operands.flatten().map(|operand| operand.array).collect();
        let (arrays, places) = merge(used.iter().copied().map(located).collect());
        let placed = |own: Operand| {
            let place = places[used.get_index_of(&own.array).expect("it is used")];
            Operand {
                origin: add(place.origin, own.origin),
                ..place
            }
        };
        let step = |step: &Step<Arc<Callee>>| match step {
            Step::Call(callee, operands) => Step::Call(
                callee.clone(),
                operands.iter().map(|own| own.map(placed)).collect(),
            ),
            Step::Foreign(views) => {
                let lattices = views
                    .iter()
                    .map(|&view| located(view).lattice())
                    .collect_vec();
                let is_met = |array: &(_, _)| lattices.iter().any(|own| may_meet(own, &array.1));
                Step::Foreign(arrays.iter().positions(is_met).collect())
            }
        };
        let distinct = Calls {
            steps: steps.map(step).collect(),
            overlaps: overlaps(&arrays),
            arrays: arrays.into_iter().map(|array| array.0.array).collect(),
        };
        Deduplicated { distinct, order }
    }

    /// Takes windows from the queue, and compiles those that have not run before. `orphans` are the
    /// addresses of arrays that nothing else can reach. On an error the queue is emptied.
    ///
    /// An [`Amount::Beginning`] that needs compiling stays in the queue until many more steps have come.
    /// It is still cut now, with these orphans, as it will be once it is known.
    pub fn issue(&mut self, amount: Amount, orphans: &[usize]) -> Result<Vec<Issue>> {
        let mut queue = std::mem::take(self);
        let place = queue.place.unwrap_or(Place::Cpu);
        let site = place.enter().map_err(Fault::Device.of())?;
        let count = queue.steps.len();
        while queue.is_long() || amount == Amount::All && queue.cut() < count {
            let calls = queue.window(window_at(queue.cut(), count), orphans);
            let window = Window::new(site.number(), calls);
            queue.windows.push(window.map_err(Fault::Program.of())?);
        }
        let needs_compiling = queue.windows.iter().any(Window::is_new);
        let mut issues = Vec::new();
        if amount == Amount::All || !needs_compiling || count >= MAX_WAITING {
            for linked in link(std::mem::take(&mut queue.windows), site.device())? {
                let length = linked.compiled.length();
                queue.steps.drain(..length);
                let words = queue.words.drain(..length).collect();
                issues.push(Issue {
                    linked,
                    place,
                    words,
                });
            }
        }
        if amount == Amount::Beginning {
            *self = queue;
        }
        Ok(issues)
    }
}
