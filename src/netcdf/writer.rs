//! Writes the state of a run, once or as a series of records.
//!
//! A file appears, whole, with its first record. Later records are added to it in place, and each
//! counts only once it is complete. So a series that is stopped keeps all that it has made.

use std::{
    fs,
    path::{Path, PathBuf},
};

use halocline_dialects::diagnostic::{Diagnostic, Result};
use itertools::Itertools;

use super::{
    file::{File, Format},
    layout::{Layout, Slot, padding},
    provenance::PREFIX,
    reader::Reader,
    schema::{Attributes, Schema, Variable},
};
use crate::{
    case::window::{self, Fetch, PIECE, Packed},
    output,
    record::Subject,
};

pub struct Writer {
    path: PathBuf,
    layout: Layout,
    stage: Stage,
}

enum Stage {
    /// There is no file yet. The input has coordinates for it.
    Planned(Format, Option<Reader>),
    /// The file has this many records, the last of them for `step`.
    Begun {
        records: usize,
        step: u64,
        file: Option<File>,
    },
}

impl Writer {
    /// Plans a file, and refuses what would fail or lose data later.
    pub fn new(path: &Path, subject: Subject, is_series: bool) -> Result<Self> {
        let (path, input) = (path.to_owned(), subject.origin.netcdf()?);
        let layout = Layout::new(subject, input.as_ref(), is_series)?;
        let real = |path: &Path| fs::canonicalize(path).ok();
        if let Some(input) = &input
            && subject.origin.inputs.as_deref().and_then(real) == real(&path)
        {
            let series = Layout::new(subject, Some(input), true)?;
            if let Some((last, step)) = input
                .latest
                .filter(|_| series.goes_on_in(&input.file.schema))
            {
                let writable = fs::File::options().write(true).open(&path);
                writable.map_err(|why| output::cannot_write(&path, &why))?;
                let stage = Stage::Begun {
                    records: last + 1,
                    step,
                    file: None,
                };
                return Ok(Self {
                    path,
                    layout: series,
                    stage,
                });
            }
            layout.refuse_losses(input)?;
        }
        let format = output::rehearse(&path, |draft| {
            let attempt =
                |format| File::create(draft, &path, format, &layout.schema).map(|_| format);
            match output::is_named(&path, "nc4") {
                true => attempt(Format::Netcdf4),
                false => attempt(Format::Offset64).or_else(|_| attempt(Format::Data64)),
            }
        })?;
        Ok(Self {
            path,
            layout,
            stage: Stage::Planned(format, input),
        })
    }

    /// Writes the state after `step` steps, unless the file already ends with it.
    pub fn record(&mut self, step: u64, fetch: &mut Fetch) -> Result<()> {
        let (path, layout) = (&self.path, &self.layout);
        match &mut self.stage {
            Stage::Planned(format, input) => {
                output::write_by_path(path, |draft| {
                    let file = File::create(draft, path, *format, &layout.schema)?;
                    layout.write_coordinates(&file, input.as_ref())?;
                    layout.write_record(&file, 0, step, &mut |number, window| {
                        output::check_signals(path).and_then(|()| fetch(number, window))
                    })
                })?;
                self.stage = Stage::Begun {
                    records: 1,
                    step,
                    file: None,
                };
            }
            Stage::Begun { step: last, .. } if *last == step => (),
            Stage::Begun {
                records,
                step: last,
                file,
            } => {
                output::uninterrupted(|| {
                    let open = file.take().map_or_else(|| File::extend(path), Ok)?;
                    let written = layout.write_record(&open, *records, step, fetch);
                    match written {
                        Ok(()) => *file = Some(open),
                        Err(_) => open.abandon(),
                    }
                    written
                })
                .map_err(|error| {
                    error.note(format!(
                        "{} keeps its records up to step {last}",
                        path.display()
                    ))
                })?;
                (*records, *last) = (*records + 1, step);
            }
        }
        Ok(())
    }
}

impl Layout {
    /// Whether a file is this very series, so that records can be added to it.
    fn goes_on_in(&self, found: &Schema) -> bool {
        let ours = |attributes: &Attributes| attributes.filtered(|name| name.starts_with(PREFIX)).0;
        let form = |variable: &Variable| {
            (
                variable.ty,
                variable.dimensions.clone(),
                ours(&variable.attributes),
            )
        };
        let is_there = |(name, own)| {
            found
                .variables
                .get::<String>(name)
                .is_some_and(|theirs| form(theirs) == form(own))
        };
        let is_planned = |(name, theirs)| {
            !found.has_records(theirs) || self.schema.variables.contains_key::<String>(name)
        };
        ours(&self.schema.attributes) == ours(&found.attributes)
            && self.schema.variables.iter().all(is_there)
            && found.variables.iter().all(is_planned)
            && found.has_records(&found.variables[&self.steps])
    }

    /// Refuses to take the place of an input that holds more than the output will.
    fn refuse_losses(&self, input: &Reader) -> Result<()> {
        let found = &input.file.schema;
        let count = |schema: &Schema, variable| {
            schema
                .shape(variable)
                .iter()
                .map(|&size| size.max(1))
                .product::<usize>()
        };
        let is_lost = |(name, theirs): &(&String, _)| {
            let own = self.schema.variables.get(*name);
            own.is_none_or(|own| count(&self.schema, own) < count(found, *theirs))
        };
        let lost = found
            .variables
            .iter()
            .filter(is_lost)
            .map(|(name, _)| name)
            .join("`, `");
        if lost.is_empty() {
            return Ok(());
        }
        let message = format!(
            "writing over the input {} would lose values of `{lost}`",
            input.name
        );
        Err(Diagnostic::new(message).note("give `--outputs` another path"))
    }

    fn write_coordinates(&self, file: &File, input: Option<&Reader>) -> Result<()> {
        let whole = |name: &String| window::whole(&self.schema.shape(&self.schema.variables[name]));
        for (input, name) in itertools::iproduct!(input, &self.copies) {
            let whole = whole(name);
            for slab in window::pieces(&whole, &(0..whole.len()).rev().collect_vec(), PIECE) {
                file.write(name, &slab, &input.file.read(name, &slab)?)?;
            }
        }
        for (name, first) in &self.indices {
            for slab in window::pieces(&whole(name), &[0], PIECE) {
                let indices = slab[0]
                    .clone()
                    .map(|n| (first + n as i64) as i32)
                    .collect_vec();
                file.write(name, &slab, bytemuck::cast_slice(&indices))?;
            }
        }
        Ok(())
    }

    /// What does not change goes with the first record.
    fn write_record(&self, file: &File, record: usize, step: u64, fetch: &mut Fetch) -> Result<()> {
        for (number, slot) in self.slots.iter().enumerate() {
            if record == 0 || slot.mapping.time.is_some() {
                self.write_parameter(file, record, (number, slot), fetch)?;
            }
        }
        let dimensions = self.schema.variables[&self.steps].dimensions.iter();
        let slab = dimensions.map(|_| record..record + 1).collect();
        file.write(&self.steps, &slab, &(step as f64).to_ne_bytes())?;
        file.commit()
    }

    fn write_parameter(
        &self,
        file: &File,
        record: usize,
        (number, slot): (usize, &Slot),
        fetch: &mut Fetch,
    ) -> Result<()> {
        let (
            Slot {
                parameter, held, ..
            },
            mut mapping,
        ) = (slot, slot.mapping.clone());
        if let Some(time) = mapping.time {
            mapping.corner[time] = record;
        }
        let shape = mapping.shape(&self.schema.shape(&self.schema.variables[&parameter.name]));
        let order = mapping.order();
        for piece in window::pieces(&window::whole(&shape), &order, PIECE) {
            let mut bytes = padding(parameter.element).repeat(window::count(&piece));
            if let Some(part) = window::overlap(&piece, held) {
                let own = part
                    .iter()
                    .zip(held)
                    .map(|(part, held)| part.start - held.start..part.end - held.start);
                let array = fetch(number, &own.collect())?;
                let target = (&mut bytes[..], &Packed::new(&piece, &order));
                window::copy(
                    (array.bytes(), &Packed::fortran(&part)),
                    target,
                    &part,
                    parameter.element.bytes(),
                );
            }
            file.write(&parameter.name, &mapping.slab(&piece), &bytes)?;
        }
        Ok(())
    }
}
