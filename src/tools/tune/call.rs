//! Tunes a stencil for one call on a caller's arrays.

use std::{path::PathBuf, time::Duration};

use halocline_core::{
    array::Array,
    diagnostic::{Diagnostic, Result},
    geometry::Point,
    os::stack::on_deep_stack,
};
use halocline_runtime::{Loaded, binding::Binding};
use itertools::Itertools;

use super::{DEFAULT_TILINGS, Tuner};
use crate::{
    driver::{
        embed::{self, Argument, Compiler, Fault, Place, Specialisation, Stencil},
        tunings::{self},
    },
    interpreter::{self, accuracy::Reference},
    io::output,
};

/// The result of [`Stencil::tune`].
pub struct Tuning {
    /// The fastest schedule, as the text of a schedule file.
    pub schedule: String,
    /// The time of one step with the fastest schedule, from cold caches.
    pub microseconds: f64,
    /// The time of one step with the untuned schedule.
    pub untuned_microseconds: f64,
    /// The number of schedules that were timed.
    pub trials: usize,
    /// The file in which the schedule was saved for later calls, if it was saved.
    pub path: Option<PathBuf>,
}

impl Stencil {
    /// Searches for the fastest schedule for a call with these arguments, for about `time_limit`. It
    /// runs on copies of the arrays, and checks the winner against the interpreter. Later calls
    /// with the same domain and memory order use the schedule, in any process.
    ///
    /// # Safety
    /// As for [`Self::call`].
    pub unsafe fn tune(
        &self,
        place: Place,
        domain: Option<Point>,
        arguments: &[Argument],
        time_limit: Duration,
    ) -> embed::Result<Tuning> {
        if self.compiler().options.pipeline.is_some() {
            return Err(Fault::Program.of()(Diagnostic::new(
                "only the default pipeline can be tuned",
            )));
        }
        let mut binding = Binding::default();
        let ready = self.ready(place, domain, arguments, &mut binding)?;
        let (specialisation, place) = (&ready.variant.specialisation, ready.site.place());
        let block = on_deep_stack(|| {
            let block = self.compiler().one_block(specialisation)?;
            let mut request = specialisation.request.clone();
            request.settings.is_cached = false;
            request.settings.schedule.temporal_blocking = block.options.steps;
            let signature = block
                .program(specialisation, Some(&request))?
                .signature()
                .clone();
            Ok((
                block,
                Specialisation {
                    request,
                    ..specialisation.clone()
                },
                signature,
            ))
        });
        let (block, specialisation, signature) = block.map_err(Fault::Program.of())?;
        // SAFETY: the caller guarantees live arrays, and binding has checked that they cover the
        // signature's bounds.
        let arrays = unsafe { binding.snapshot(ready.site.memory(), &signature) };
        let arrays = arrays.map_err(Fault::Device.of())?;
        let tuning =
            on_deep_stack(|| self.search(place, &block, &specialisation, &arrays, time_limit));
        self.forget_variants();
        tuning.map_err(Fault::Device.of())
    }

    fn search(
        &self,
        place: Place,
        block: &Compiler,
        specialisation: &Specialisation,
        arrays: &[Array],
        time_limit: Duration,
    ) -> Result<Tuning> {
        let (compiler, device) = (self.compiler(), place.open_own()?);
        let settings = &specialisation.request.settings;
        let read = || block.program(specialisation, Some(&specialisation.request));
        let tuner = Tuner {
            read: &read,
            settings,
            steps: None,
            max_tilings: DEFAULT_TILINGS,
            time_limit,
            is_for_fit: false,
        };
        let mut tuned = tuner.run_on(&*device, arrays)?;
        let steps = block.options.steps.unwrap_or(1) as f64;
        (tuned.best.microseconds, tuned.untuned_microseconds) = (
            tuned.best.microseconds / steps,
            tuned.untuned_microseconds / steps,
        );

        let (program, (plan, _)) = (read()?, tuner.plan(&*device, &tuned.best.schedule)?);
        let copies = || {
            arrays
                .iter()
                .map(Array::try_clone)
                .collect::<Result<Vec<_>>>()
        };
        let mut results = copies()?;
        halocline_runtime::run(&*device, &Loaded::new(&*device, plan)?, &mut results)?;
        let run = &|module: &_, arrays: &mut Vec<Array>| interpreter::run(module, arrays);
        let reference = Reference {
            signature: program.signature(),
            module: program.module(),
            run,
        };
        reference.check(copies()?, &results, settings.fast_math)?;

        let (domain, best) = (program.domain().iter().join("x"), &tuned.best);
        let schedule = format!(
            "# For {domain} on {}: {:.1} us.\n{}",
            device.name(),
            best.microseconds,
            best.schedule
        );
        // Save the result only if the user gave no pins, which must not affect every later call.
        let is_general = !tuned.trials.is_empty() && compiler.settings.schedule.is_empty();
        let key = compiler.tuning_key(specialisation.domain, device.name())?;
        let path = tunings::path(key, settings, compiler.usage()).filter(|_| is_general);
        path.iter()
            .try_for_each(|path| output::write_file(path, schedule.as_bytes()))?;
        Ok(Tuning {
            schedule,
            microseconds: best.microseconds,
            untuned_microseconds: tuned.untuned_microseconds,
            trials: tuned.trials.len(),
            path,
        })
    }
}
