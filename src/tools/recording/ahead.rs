//! Compiles the sequences of a recording into the cache, for any size and card, without the model.

use std::{collections::HashMap, path::Path, sync::Arc};

use halocline_core::{
    diagnostic::{self, Diagnostic},
    geometry::{MAX_EXTENT, Point},
    target::Machine,
};
use halocline_runtime::parallel;
use indexmap::IndexSet;
use itertools::{Itertools, izip};

use super::{Callee, Recording, Text, resize::resized};
use crate::{
    driver::{
        embed::{
            Fault, Options, Result, Stencil,
            fusion::{
                callee::{self, Calls},
                group::Destination,
                sequence::{Operand, Sequence, Step},
                windows::{compile, launched, window_at},
            },
        },
        request::Settings,
    },
    tools::explain::History,
};

/// Compiles the calls of the recording at `path` as a run would, for arrays that have `growth` more
/// points along each axis. `arch` names a GPU's architecture. Returns what the fused calls come to.
pub fn compile_ahead(
    path: &Path,
    machine: Machine,
    arch: Option<&str>,
    growth: Point,
) -> Result<History> {
    let refuse = Fault::Arguments.of();
    let recording = Recording::read(path).map_err(&refuse)?;
    if recording.sequences.is_empty() && !recording.calls.is_empty() {
        let error = Diagnostic::new("this recording lacks the shapes and origins of its arrays");
        return Err(refuse(error.note("record the model again")));
    }
    let unknown = |why: String| refuse(Diagnostic::new(why));
    let (machine, arch) = match (machine, arch) {
        (Machine::Rocm(_), Some(name)) => (Machine::Rocm(name.parse().map_err(unknown)?), None),
        _ => (machine, arch.map(str::parse).transpose().map_err(unknown)?),
    };
    let request = Settings {
        arch,
        ..Settings::default()
    }
    .request(machine);
    let destination = Destination {
        request,
        device: None,
    };

    let sequences = recording
        .sequences
        .iter()
        .map(|each| resized(&each.calls, growth, machine));
    let sequences: Vec<_> = sequences.try_collect().map_err(&refuse)?;
    let callees = read_callees(&recording.programs, &sequences)?;
    // Each window has the number of times that a fused function launched it.
    let (mut windows, mut counts) = (Vec::new(), Vec::new());
    for (recorded, sequence) in recording.sequences.iter().zip(sequences) {
        let calls = sequence.try_map(|own, operands| checked(&callees[own], operands, &sequence));
        windows.extend(windows_of(&calls.map_err(&refuse)?).map_err(Fault::Program.of())?);
        counts.resize(
            windows.len(),
            if recorded.is_deferred {
                recorded.count
            } else {
                0
            },
        );
    }
    let compiled = compile(&windows, &destination);
    let mut history = History::default();
    for (compiled, count) in compiled
        .map_err(Fault::Program.of())?
        .into_iter()
        .zip(counts)
    {
        let compiled = Arc::new(compiled);
        (0..count).for_each(|_| history.add_compiled(compiled.clone(), None));
    }
    Ok(history)
}

/// Reads each program on each of its domains, on all cores.
fn read_callees(
    programs: &[Text],
    sequences: &[Sequence<Callee>],
) -> Result<HashMap<Callee, Arc<callee::Callee>>> {
    let steps = sequences.iter().flat_map(|sequence| &sequence.steps);
    let recorded = steps.filter_map(|step| match step {
        Step::Call(callee, _) => Some(*callee),
        Step::Foreign(_) => None,
    });
    let recorded = Vec::from_iter(recorded.collect::<IndexSet<_>>());
    let read = parallel::map(&recorded, |&own| {
        let missing = || Diagnostic::new(format!("the recording lacks program {}", own.program));
        let text = programs
            .get(own.program)
            .ok_or_else(missing)
            .map_err(Fault::Arguments.of())?;
        let options = Options {
            domain: own.is_default.then_some(own.domain),
            ..text.options()
        };
        Ok((
            own,
            Stencil::new(text.source(), options)?.callee_on(own.domain)?,
        ))
    });
    read.into_iter().collect()
}

/// `callee`, if the recorded `operands` suit it. A damaged file may hold any others.
fn checked(
    callee: &Arc<callee::Callee>,
    operands: &[Option<Operand>],
    sequence: &Sequence<Callee>,
) -> diagnostic::Result<Arc<callee::Callee>> {
    let (parameters, touched) = (
        &callee.outline.signature.parameters,
        &callee.outline.touched,
    );
    let suits = izip!(parameters, touched, operands).all(|(parameter, touched, operand)| {
        let Some(((field, touched), operand)) =
            parameter.field.as_ref().zip(*touched).zip(*operand)
        else {
            return touched.is_none() && operand.is_none();
        };
        let array = &sequence.arrays[operand.array];
        (array.axes, &array.data, array.element.bytes())
            == (field.axes, &field.data, parameter.element.bytes())
            && array.bounds.includes(touched.shifted(operand.origin))
    });
    match suits
        && operands.len() == parameters.len()
        && callee
            .outline
            .signature
            .domain
            .iter()
            .all(|&n| n <= MAX_EXTENT)
    {
        true => Ok(callee.clone()),
        false => Err(Diagnostic::new(format!(
            "the recorded arrays do not fit `{}` at this size",
            callee.name()
        ))),
    }
}

/// The windows in which a queue would launch a sequence.
fn windows_of(calls: &Calls) -> diagnostic::Result<Vec<Calls>> {
    let (mut windows, mut start) = (Vec::new(), 0);
    while start < calls.steps.len() {
        let steps = window_at(start, calls.steps.len());
        let mut window = Calls {
            arrays: calls.arrays.clone(),
            overlaps: calls.overlaps.clone(),
            steps: calls.steps[steps.clone()].to_vec(),
        };
        for array in calls.steps[steps.end..].iter().flat_map(Step::arrays) {
            window.arrays[array].is_temporary = false;
        }
        start += launched(&window)?;
        windows.push(window);
    }
    Ok(windows)
}
