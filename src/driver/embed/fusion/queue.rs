//! The calls that a caller has made, and that have not been launched yet.

use std::{
    collections::HashMap,
    iter::zip,
    ops::Range,
    sync::{Arc, LazyLock},
};

use halocline_core::{
    diagnostic,
    geometry::{Axes, Point, add},
};
use halocline_runtime::{
    Device, Memo,
    binding::{Argument, Binding, View},
};
use indexmap::IndexSet;
use itertools::Itertools;

use super::{
    arrays::{Located, may_meet, merge},
    callee::{Callee, Calls},
    group::Destination,
    linked::{Compiled, Linked, Observer, Part},
    sequence::{Operand, Step},
    windows::{WINDOW, launched, window_at},
};
use crate::driver::{
    embed::{Fault, Place, Result, Site, Stencil},
    request::Settings,
};

/// The number of a site, and a window's steps.
type WindowKey = (i64, Calls);

/// Each window that has run.
static LINKED: LazyLock<Memo<WindowKey, Linked>> = LazyLock::new(Memo::default);

/// The most windows that are kept. Their plans stay in the cache on disk.
const MAX_LINKED: usize = 1024;

/// The most steps that wait behind a new window, so that their groups are compiled beside its own.
const MAX_WAITING: usize = 1 << 13;

/// Deferred calls on one device and stream, with the caller's own work between them.
#[derive(Default)]
pub struct Queue {
    place: Option<Place>,
    /// The steps. Their arrays are indices into `views`.
    steps: Vec<Step<Arc<Callee>>>,
    /// For each step, the words of its parameters, as in [`Binding::words`].
    words: Vec<Vec<u64>>,
    views: Vec<(View, Axes)>,
    /// The indices of the views at each address.
    at_address: HashMap<usize, Vec<usize>>,
    binding: Binding,
    /// The windows that have been cut from the first steps, and wait because one needs compiling.
    windows: Vec<Window>,
}

/// Steps that are launched together.
struct Window {
    key: WindowKey,
    /// The number of steps that it launches.
    length: usize,
    /// Its linked form, if it has run before.
    linked: Option<Arc<Linked>>,
}

/// Why a call cannot be deferred. It must run by itself, after the calls before it.
pub struct Refusal(pub String);

/// How much of a queue to launch.
#[derive(Clone, Copy, PartialEq)]
pub enum Amount {
    /// Every step.
    All,
    /// The earlier steps. The rest show which of their stores are dead.
    Beginning,
}

/// Steps that have left a queue, compiled and ready to launch.
pub struct Issue {
    pub(crate) linked: Arc<Linked>,
    place: Place,
    words: Vec<Vec<u64>>,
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

    /// The number of steps that the waiting windows launch.
    fn cut(&self) -> usize {
        self.windows.iter().map(|window| window.length).sum()
    }

    /// Checks a call as [`Stencil::call`] does, and defers it.
    pub fn push(
        &mut self,
        stencil: &Stencil,
        place: Place,
        domain: Option<Point>,
        arguments: &[Argument],
    ) -> Result<std::result::Result<(), Refusal>> {
        if domain.is_some_and(|sizes| sizes.iter().min() == Some(&0)) {
            return Ok(Ok(()));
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
            return Ok(Err(Refusal(format!("`{}` {why}", callee.name()))));
        }
        self.place = Some(place);
        self.steps.push(Step::Call(callee, operands));
        self.words.push(self.binding.words.clone());
        Ok(Ok(()))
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
        queue.steps.push(Step::Call(callee, operands));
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
        self.steps.push(Step::Foreign(arrays));
        self.words.push(Vec::new());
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
        self.window(0..self.steps.len(), orphans)
    }

    fn window(&self, steps: Range<usize>, orphans: &[usize]) -> Calls {
        let (steps, later) = (&self.steps[steps.clone()], &self.steps[steps.end..]);
        let mut orphans = orphans.to_vec();
        for step in later {
            orphans.retain(|&orphan| {
                step.arrays()
                    .all(|view| self.views[view].0.address != orphan)
            });
        }
        let located = |number: usize| {
            let (view, axes) = &self.views[number];
            let mut located = Located::of(view, *axes);
            located.array.is_temporary = orphans.contains(&view.address);
            located
        };
        let operands = steps.iter().flat_map(|step| match step {
            Step::Call(_, operands) => &operands[..],
            Step::Foreign(_) => &[],
        });
        let used: IndexSet<_> = operands.flatten().map(|operand| operand.array).collect();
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
        let pairs = (0..arrays.len()).tuple_combinations();
        Calls {
            steps: steps.iter().map(step).collect(),
            overlaps: pairs
                .filter(|&(a, b): &(usize, usize)| may_meet(&arrays[a].1, &arrays[b].1))
                .collect(),
            arrays: arrays.into_iter().map(|array| array.0.array).collect(),
        }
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
        if LINKED.count() > MAX_LINKED {
            forget_sequences();
        }
        let count = queue.steps.len();
        while queue.is_long() || amount == Amount::All && queue.cut() < count {
            let calls = queue.window(window_at(queue.cut(), count), orphans);
            let window = Window::new((site.number(), calls));
            queue.windows.push(window.map_err(Fault::Program.of())?);
        }
        let needs_compiling = queue.windows.iter().any(|window| window.linked.is_none());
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

impl Window {
    fn new(key: WindowKey) -> diagnostic::Result<Self> {
        let linked = LINKED.get(&key);
        let length = match &linked {
            Some(linked) => linked.compiled.length(),
            None => launched(&key.1)?,
        };
        Ok(Self {
            key,
            length,
            linked,
        })
    }
}

/// The linked form of each window. Those that have none yet are compiled together, and kept.
fn link(windows: Vec<Window>, device: &Device) -> Result<Vec<Arc<Linked>>> {
    let new = windows.iter().filter(|window| window.linked.is_none());
    let new: IndexSet<_> = new.map(|window| &window.key).collect();
    let mut made = Vec::new();
    if !new.is_empty() {
        let destination = Destination {
            request: Settings::default().request_on(device),
            device: Some(device.name().to_owned()),
        };
        let calls = new.iter().map(|key| &key.1).collect_vec();
        let compiled = Compiled::all(&calls, &destination).map_err(Fault::Program.of())?;
        let linked = Linked::all(compiled, device).map_err(Fault::Device.of())?;
        made.extend(zip(&new, linked).map(|(&key, own)| LINKED.insert(key.clone(), own)));
    }
    let linked = |window: &Window| {
        let own = match &window.linked {
            Some(known) => known,
            None => &made[new.get_index_of(&window.key).expect("it is new")],
        };
        assert_eq!(own.compiled.length(), window.length, "a cut is repeatable");
        own.clone()
    };
    Ok(windows.iter().map(linked).collect())
}

/// Drops all linked sequences, so that later ones pick up a newly saved schedule.
pub(in crate::driver::embed) fn forget_sequences() {
    LINKED.clear();
}

impl Issue {
    /// For each turn, whether it is the caller's own work. The others are for [`Self::launch`].
    pub fn foreign_turns(&self) -> impl Iterator<Item = bool> {
        self.linked.turns.iter().map(Option::is_none)
    }

    /// Launches the calls of one turn.
    ///
    /// # Safety
    /// Each call must meet the requirements of [`Stencil::call`], and all earlier turns must have run.
    pub unsafe fn launch(&self, turn: usize) -> Result<()> {
        // SAFETY: guaranteed by this function's caller.
        unsafe { self.launch_observed(turn, None) }
    }

    /// Like [`Self::launch`], but an observer wraps the launch of each group.
    ///
    /// # Safety
    /// As for [`Self::launch`].
    pub(crate) unsafe fn launch_observed(
        &self,
        turn: usize,
        observer: Option<SiteObserver>,
    ) -> Result<()> {
        let run = self.linked.turns[turn]
            .as_ref()
            .expect("the turn is of calls");
        let site = self.place.enter().map_err(Fault::Device.of())?;
        let at_site = observer.map(|observe| {
            let site = &site;
            move |part: &Part, launch: &mut dyn FnMut() -> diagnostic::Result<()>| {
                observe(site, part, launch)
            }
        });
        let observer = at_site.as_ref().map(|observe| observe as Observer);
        // SAFETY: guaranteed by this function's caller.
        unsafe {
            self.linked
                .launch(run, site.device(), &self.words, observer)
        }
        .map_err(Fault::Device.of())
    }
}

/// An [`Observer`] that also gets the site.
type SiteObserver<'o> =
    &'o dyn Fn(&Site, &Part, &mut dyn FnMut() -> diagnostic::Result<()>) -> diagnostic::Result<()>;
