//! What a user is told of how a file is read, since none of it may happen silently.

use halocline_dialects::{diagnostic::Result, ir::Scalar};
use halocline_passes::analysis::Signature;
use indexmap::IndexMap;
use itertools::Itertools;
use rayon::prelude::*;

use super::reader::{Reader, Source};
use crate::case::window::{self, PIECE, Packed};

impl Reader {
    /// Lines on the run that goes on, on dimensions and records, and on missing values.
    pub fn remarks(&self, signature: &Signature, precision: Option<Scalar>) -> Result<Vec<String>> {
        let (mut ways, mut warnings) = (IndexMap::<String, Vec<&str>>::new(), Vec::new());
        for parameter in &signature.parameters {
            let (Some(field), Some(source)) = (&parameter.field, self.source(parameter)?) else {
                continue;
            };
            let mut way = source.describe(field.axes);
            if let Some(time) = source.mapping.time {
                let (name, records) = (
                    &source.variable.dimensions[time],
                    source.mapping.corner[time] + 1,
                );
                way += &format!("; the last record of {name}, of {records}");
            }
            if source.packing.is_packed() {
                way += "; unpacked";
            }
            ways.entry(way).or_default().push(source.name);
            if parameter.element.is_float() {
                warnings.extend(self.warn_of_gaps(&source)?);
            }
        }
        let continuation = self.latest.map(|(_, step)| {
            let precision = precision.map(|precision| format!(", in {precision}"));
            format!(
                "going on from step {step} of {}{}",
                self.name,
                precision.unwrap_or_default()
            )
        });
        let ways = ways
            .iter()
            .map(|(way, names)| format!("dimensions of `{}`: {way}", names.iter().format("`, `")));
        Ok(continuation
            .into_iter()
            .chain(ways)
            .chain(warnings)
            .collect())
    }

    fn warn_of_gaps(&self, source: &Source) -> Result<Option<String>> {
        if !source.packing.may_lack_values() {
            return Ok(None);
        }
        let (whole, order) = (window::whole(&source.shape), source.mapping.order());
        let (mut count, mut first) = (0, None);
        for piece in window::pieces(&whole, &order, PIECE) {
            let raw = self.file.read(source.name, &source.mapping.slab(&piece))?;
            let values = raw.par_chunks(source.packing.encoding().bytes);
            let gaps = values.positions(|raw| source.packing.value(raw).is_none());
            count += gaps.clone().count();
            if count > 0 && first.is_none() {
                first = gaps.min().map(|n| Packed::new(&piece, &order).index(n));
            }
        }
        Ok(first.map(|first| {
            format!(
                "warning: `{}` in {} has a fill value at {count} of {} points, first at {}; they are read as NaN",
                source.name, self.name, window::count(&whole), source.place(&first),
            )
        }))
    }
}
