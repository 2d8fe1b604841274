//! Selects a plane of a field for `--plot`, and downsamples it to fit the picture.

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use halocline_core::{
    diagnostic::{Diagnostic, Result, suggest},
    geometry::AXIS_NAMES,
    signature::{FieldParameter, Parameter},
};
use itertools::Itertools;

use super::{
    Request, Subject,
    picture::{self, Cells, MAX_PIXELS, Ruler},
};
use crate::io::{
    case::{
        number::Number,
        window,
        window::{Fetch, PIECE, Window},
    },
    output,
};

pub struct Plot {
    path: PathBuf,
    /// The plotted field's index in the signature.
    number: usize,
    /// The window of the field to plot. Its first dimension runs to the right, and its second
    /// upwards.
    window: Window,
    rulers: Vec<Ruler>,
    title: String,
}

impl Plot {
    pub fn new(path: &Path, subject: Subject, request: &Request) -> Result<Self> {
        let (number, parameter, field) = choose(subject, request.plot_field)?;
        let (name, axes, bounds) = (&parameter.name, field.axes, field.bounds);
        let (mut window, mut rulers) = (vec![0..1; parameter.shape().len()], Vec::new());
        let indices = |axis: usize, points: &Range<i64>| {
            (points.start - bounds.lo[axis]) as usize..(points.end - bounds.lo[axis]) as usize
        };
        for (range, axis) in window.iter_mut().zip(axes.iter()).take(2) {
            // Leave out the halo, which holds no results.
            let inner = bounds.lo[axis].max(0)..bounds.hi[axis].min(subject.signature.domain[axis]);
            let points = if inner.is_empty() {
                bounds.range(axis)
            } else {
                inner
            };
            *range = indices(axis, &points);
            rulers.push(Ruler {
                name: AXIS_NAMES[axis],
                points,
            });
        }
        let mut title = name.clone();
        if !field.data.is_empty() {
            title += &format!("[{}]", field.data.iter().map(|_| 0).format(", "));
        }
        let levels = bounds.range(2);
        let level = request
            .level
            .unwrap_or(0.min(levels.end - 1).max(levels.start));
        if axes.rank() == 3 && levels.contains(&level) {
            window[2] = indices(2, &(level..level + 1));
            if bounds.size()[2] > 1 {
                title += &format!(" at k = {level}");
            }
        } else if axes.rank() == 3 {
            let (first, last) = (levels.start, levels.end - 1);
            return Err(Diagnostic::new(format!(
                "`{name}` has no level {level}, only {first} to {last}"
            )));
        } else if request
            .level
            .is_some_and(|level| level != 0 || axes.contains(2))
        {
            let message = format!("`{name}` is a field on {axes}, so all of it is plotted");
            return Err(Diagnostic::new(message).note("leave out `--level`"));
        }
        output::probe_file(path)?;
        Ok(Self {
            path: path.to_owned(),
            number,
            window,
            rulers,
            title,
        })
    }

    pub fn write(&self, step: u64, fetch: &mut Fetch) -> Result<()> {
        let title = format!("{}, step {step}", self.title);
        let png = picture::draw(&self.cells(fetch)?, &self.rulers, &title);
        output::write_file(&self.path, &png)
    }

    /// Fetches the plane and downsamples it to at most `MAX_PIXELS` cells a side. Each cell is the
    /// mean of the finite values in its block of points.
    fn cells(&self, fetch: &mut Fetch) -> Result<Cells> {
        let side = |window: &Window, n: usize| match n < self.rulers.len() {
            true => window[n].clone(),
            false => 0..1,
        };
        let [across, up] = [0, 1].map(|n| side(&self.window, n));
        let [columns, rows] = [&across, &up].map(|side| side.len().min(MAX_PIXELS));
        let mut cells = vec![(f64::NAN, 0.0); columns * rows];
        let (mut least, mut most) = (f64::NAN, f64::NAN);
        let order = window::fortran_order(self.window.len());
        for piece in window::pieces(&self.window, &order, PIECE) {
            let array = fetch(self.number, &piece)?;
            let values = array.bytes().chunks_exact(array.element().bytes());
            for ((y, x), bytes) in side(&piece, 1)
                .cartesian_product(side(&piece, 0))
                .zip(values)
            {
                let value = Number::load(array.element(), bytes).to_f64();
                if value.is_finite() {
                    let (column, row) = (
                        (x - across.start) * columns / across.len(),
                        (y - up.start) * rows / up.len(),
                    );
                    let (mean, count) = &mut cells[row * columns + column];
                    *count += 1.0;
                    *mean = if *count == 1.0 {
                        value
                    } else {
                        *mean + (value / *count - *mean / *count)
                    };
                    (least, most) = (least.min(value), most.max(value));
                }
            }
        }
        let values = cells.into_iter().map(|(mean, _)| mean).collect();
        Ok(Cells {
            size: [columns, rows],
            values,
            least,
            most,
        })
    }
}

/// Selects the field to plot: the one called `name`, or else the first result that is on the grid.
/// Returns it with its index in the signature.
fn choose<'s>(
    subject: Subject<'s>,
    name: Option<&str>,
) -> Result<(usize, &'s Parameter, &'s FieldParameter)> {
    let on_grid = |(number, parameter): (usize, &'s Parameter)| {
        let field = parameter
            .field
            .as_ref()
            .filter(|field| field.axes.rank() > 0 && !field.bounds.is_empty())?;
        Some((number, parameter, field))
    };
    let fields = subject
        .signature
        .parameters
        .iter()
        .enumerate()
        .filter_map(on_grid)
        .collect_vec();
    let Some(name) = name else {
        return subject.results().find_map(on_grid).ok_or_else(|| {
            Diagnostic::new("the program stores to no field that could be plotted")
                .note("name one with `--plot-field`")
        });
    };
    fields
        .iter()
        .copied()
        .find(|(_, each, _)| each.name == name)
        .ok_or_else(|| {
            let names = || fields.iter().map(|(_, each, _)| each.name.as_str());
            let message = format!(
                "there is no field `{name}` to plot, only {}",
                names().join(", ")
            );
            suggest(Diagnostic::new(message), name, names())
        })
}
