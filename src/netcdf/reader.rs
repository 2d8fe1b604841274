//! Reads fields and scalars from the variables of their names.

use std::path::Path;

use halocline_dialects::{
    diagnostic::{Diagnostic, Result},
    geometry::{AXIS_NAMES, Axes, Point},
    ir::Scalar,
};
use halocline_passes::analysis::{Parameter, Signature};
use itertools::Itertools;
use rayon::prelude::*;

use super::{
    axes::Mapping,
    file::File,
    packing::Packing,
    provenance::{Placement, Provenance},
    schema::Variable,
};
use crate::{
    array::Array,
    case::{
        encoding::Kind,
        inputs::Extent,
        number::Number,
        scalars,
        window::{self, PIECE, Packed, Window},
    },
    language::suggest,
};

/// Steps are stored as `f64`, which counts exactly up to here.
const MAX_STEP: f64 = (1u64 << 53) as f64;

pub struct Reader {
    pub(super) name: String,
    pub(super) file: File,
    provenance: Option<Provenance>,
    /// In a file of ours: the last record that is complete, and its step.
    pub(super) latest: Option<(usize, u64)>,
}

/// A variable, as the source of a parameter.
pub(super) struct Source<'r> {
    pub name: &'r str,
    pub variable: &'r Variable,
    pub mapping: Mapping,
    pub shape: Vec<usize>,
    pub packing: Packing,
    /// Where we placed it, unless its dimensions have been changed since.
    pub placement: Option<Placement>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let (name, file) = (path.display().to_string(), File::open(path)?);
        let provenance = Provenance::read(&file.schema.attributes)
            .map_err(|why| Diagnostic::new(format!("{name} {why}")))?;
        let mut reader = Self {
            name,
            file,
            provenance,
            latest: None,
        };
        reader.latest = reader.latest_step()?;
        Ok(reader)
    }

    /// The run that wrote it, if one of ours did.
    pub fn provenance(&self) -> Option<&Provenance> {
        self.provenance.as_ref()
    }

    pub fn first_step(&self) -> u64 {
        self.latest.map_or(0, |(_, step)| step)
    }

    /// Whether a program is the one that wrote it, with every field where it was.
    pub fn is_continued_by(&self, signature: &Signature) -> bool {
        let is_in_place = |parameter: &Parameter| match (&parameter.field, self.source(parameter)) {
            (Some(field), Ok(Some(source))) => source
                .placement
                .is_some_and(|own| own.bounds == field.bounds),
            (_, found) => found.is_ok(),
        };
        self.provenance()
            .is_some_and(|earlier| earlier.program == signature.name)
            && signature.parameters.iter().all(is_in_place)
    }

    /// The extent of a field's variable, if there is one, for a run on `domain`.
    pub fn extent(
        &self,
        name: &str,
        axes: Axes,
        data_rank: usize,
        domain: Option<Point>,
    ) -> Result<Option<Extent>> {
        let Some(mut source) = self.find(name, axes, data_rank)? else {
            return Ok(None);
        };
        let mut extent = Extent::default();
        let is_same_domain = self
            .provenance()
            .is_some_and(|earlier| Some(earlier.domain) == domain);
        if let Some(placement) = source.placement.filter(|_| is_same_domain) {
            source.drop_padding(placement, axes);
            extent.bounds = Some(placement.bounds);
        } else {
            for (axis, position) in axes.iter().zip(&source.mapping.positions) {
                extent.dimensions[axis] = position.map(|n| source.variable.dimensions[n].clone());
            }
        }
        extent.shape = source.shape;
        Ok(Some(extent))
    }

    /// A window of a field, if there is a variable for it. No value may change, unless `may_round`
    /// or it is unpacked.
    pub fn field(
        &self,
        parameter: &Parameter,
        window: &Window,
        may_round: bool,
    ) -> Result<Option<Array>> {
        let Some(source) = self.source(parameter)? else {
            return Ok(None);
        };
        let (element, packing) = (parameter.element, &source.packing);
        let (encoding, order) = (packing.encoding(), source.mapping.order());
        let may_round = element.is_float() && (may_round || packing.is_packed());
        let is_float = encoding.kind == Kind::Float && element.is_float();
        if is_float && encoding.bytes > element.bytes() && !may_round {
            let error = self.fault(
                source.name,
                &format!("holds float64, but the field is {element}"),
            );
            return Err(error.note(format!("`--precision {element}` rounds the inputs")));
        }
        let is_unfit = |raw: &[u8]| {
            packing
                .value(raw)
                .map_or(!element.is_float(), |n| !n.fits(element))
        };
        let mut array = Array::zeros(element, &window::sizes(window))?;
        for piece in window::pieces(window, &order, PIECE) {
            let raw = self.file.read(source.name, &source.mapping.slab(&piece))?;
            let (from, width) = (Packed::new(&piece, &order), encoding.bytes);
            if packing.is_verbatim(element) {
                let target = (array.bytes_mut(), &Packed::fortran(window));
                window::copy((&raw, &from), target, &piece, width);
                continue;
            }
            if !(is_float || may_round)
                && let Some(n) = raw.par_chunks(width).position_first(is_unfit)
            {
                let value = packing.value(&raw[n * width..]);
                return Err(self.unfit(&source, &from.index(n), value, element));
            }
            window::convert(&from, (&mut array, window), &piece, |n, bytes| {
                let value = packing.value(&raw[n * width..]);
                value
                    .unwrap_or(Number::Float(f64::NAN))
                    .store(element, bytes);
            });
        }
        Ok(Some(array))
    }

    /// A scalar: a variable of one value, or else an attribute of the file.
    pub fn scalar(&self, parameter: &Parameter) -> Result<Array> {
        let (name, attributes) = (&parameter.name, &self.file.schema.attributes);
        let numbers = if let Some(source) = self.source(parameter)? {
            let raw = self.file.read(name, &source.mapping.slab(&Window::new()))?;
            let value = source.packing.value(&raw);
            vec![value.ok_or_else(|| self.fault(name, "holds a fill value, and so no number"))?]
        } else if attributes.0.contains_key(name) {
            attributes.numbers(name).unwrap_or_default()
        } else {
            return Err(Diagnostic::new(format!(
                "the scalar `{name}` is missing: {} has no variable or global attribute of that name",
                self.name
            )));
        };
        let shown = match attributes.text(name).filter(|_| numbers.is_empty()) {
            Some(text) => format!("{text:?}"),
            None => numbers.iter().join(", "),
        };
        scalars::array(
            parameter,
            numbers.into_iter().exactly_one().ok(),
            &self.name,
            &shown,
        )
    }

    /// The error for a field that has no variable.
    pub fn missing(&self, name: &str) -> Diagnostic {
        let names = || self.file.schema.variables.keys().map(String::as_str);
        let message = format!(
            "the input `{name}` is missing: {} has no variable of that name",
            self.name
        );
        let listed = match names().join(", ") {
            all if all.is_empty() => "it has no variables outside groups".to_owned(),
            all => format!("its variables are {all}"),
        };
        suggest(Diagnostic::new(message), name, names()).note(listed)
    }

    /// The variable of a parameter's name, if there is one. It is refused unless of the same shape.
    pub(super) fn source(&self, parameter: &Parameter) -> Result<Option<Source<'_>>> {
        let field = parameter.field.as_ref();
        let (axes, data_rank) = field.map_or((Axes::leading(0), 0), |field| {
            (field.axes, field.data.len())
        });
        let Some(mut source) = self.find(&parameter.name, axes, data_rank)? else {
            return Ok(None);
        };
        if let Some(placement) = source
            .placement
            .filter(|own| Some(own.bounds) == field.map(|field| field.bounds))
        {
            source.drop_padding(placement, axes);
        }
        if source.shape != parameter.shape() {
            let fault = format!(
                "has the shape {:?} with {}, but {:?} is needed",
                source.shape,
                source.describe(axes),
                parameter.shape()
            );
            return Err(self
                .fault(source.name, &fault)
                .note("variables include the halo"));
        }
        Ok(Some(source))
    }

    fn find(&self, name: &str, axes: Axes, data_rank: usize) -> Result<Option<Source<'_>>> {
        let schema = &self.file.schema;
        let Some((name, variable)) = schema.variables.get_key_value(name) else {
            return Ok(None);
        };
        let (sizes, placement) = (
            schema.shape(variable),
            Placement::read(&variable.attributes),
        );
        let packing = Packing::of(variable, self.provenance.is_some())
            .map_err(|why| self.fault(name, &why))?;
        if let Some(empty) = sizes.iter().position(|&size| size == 0) {
            let fault = format!("is empty along `{}`", variable.dimensions[empty]);
            return Err(self.fault(name, &fault));
        }
        let Some(mut mapping) = Mapping::find(schema, variable, axes, data_rank) else {
            let found = variable
                .dimensions
                .iter()
                .zip(&sizes)
                .map(|(name, size)| format!("{name}: {size}"))
                .join(", ");
            let needed = match (axes.rank(), data_rank) {
                (0, 0) => "a scalar".to_owned(),
                (_, 0) => format!("a field on {axes}"),
                _ => format!("a field on {axes} with {data_rank} more for its data"),
            };
            let fault = format!("has the dimensions ({found}), but the program takes {needed}");
            return Err(self
                .fault(name, &fault)
                .note("only time and dimensions of one point can be left over"));
        };
        if let Some(time) = mapping.time {
            let is_steps = self
                .provenance()
                .is_some_and(|own| own.steps == variable.dimensions[time]);
            let complete = self.latest.filter(|_| is_steps).map(|(record, _)| record);
            mapping.corner[time] = complete.unwrap_or(usize::MAX).min(sizes[time] - 1);
        }
        let shape = mapping.shape(&sizes);
        let is_intact = |own: &Placement| {
            let frame = axes
                .pick(own.frame.size())
                .into_iter()
                .map(|size| size as usize);
            frame.eq(shape[..axes.rank()].iter().copied())
        };
        let placement = placement.filter(is_intact);
        Ok(Some(Source {
            name,
            variable,
            mapping,
            shape,
            packing,
            placement,
        }))
    }

    /// A record's step is written last, so one that has it is complete.
    fn latest_step(&self) -> Result<Option<(usize, u64)>> {
        let schema = &self.file.schema;
        let counter = self
            .provenance()
            .and_then(|own| schema.variables.get_key_value(&own.steps));
        let Some((name, variable)) = counter.filter(|(_, each)| each.dimensions.len() <= 1) else {
            return Ok(None);
        };
        let Some(encoding) = variable.ty.encoding() else {
            return Ok(None);
        };
        let records = schema.shape(variable).into_iter().product::<usize>();
        for record in (records.saturating_sub(2)..records).rev() {
            let slab = variable
                .dimensions
                .iter()
                .map(|_| record..record + 1)
                .collect();
            let step = encoding.decode(&self.file.read(name, &slab)?).to_f64();
            if (0.0..MAX_STEP).contains(&step) {
                return Ok(Some((record, step as u64)));
            }
        }
        Err(self.fault(name, "holds no count of steps"))
    }

    fn unfit(
        &self,
        source: &Source,
        index: &[usize],
        value: Option<Number>,
        element: Scalar,
    ) -> Diagnostic {
        let (place, element) = (source.place(index), element.plain_name());
        match value {
            Some(value) => self.fault(source.name, &format!("is {value} at {place}, which does not convert exactly to {element}")),
            None => self
                .fault(source.name, &format!("has a fill value at {place}, which a field of {element} cannot stand for"))
                .note("a field of floats takes it as NaN; or give those points a value, as with xarray's `fillna`"),
        }
    }

    fn fault(&self, variable: &str, fault: &str) -> Diagnostic {
        Diagnostic::new(format!("`{variable}` in {} {fault}", self.name))
    }
}

impl Source<'_> {
    /// As `i = lon, j = lat`.
    pub fn describe(&self, axes: Axes) -> String {
        let mut roles = axes.iter().map(|axis| AXIS_NAMES[axis].to_string());
        let pair = |position: &Option<usize>| {
            let role = roles.next().unwrap_or("data".to_owned());
            format!(
                "{role} = {}",
                position.map_or("one point", |n| &self.variable.dimensions[n])
            )
        };
        self.mapping.positions.iter().map(pair).join(", ")
    }

    /// An element of the array as the file knows it, as `[lat 2, lon 0]`.
    pub fn place(&self, index: &[usize]) -> String {
        let slab = self
            .mapping
            .slab(&index.iter().map(|&n| n..n + 1).collect());
        let along = self.variable.dimensions.iter().zip(slab);
        format!(
            "[{}]",
            along
                .map(|(name, range)| format!("{name} {}", range.start))
                .join(", ")
        )
    }

    fn drop_padding(&mut self, Placement { bounds, frame }: Placement, axes: Axes) {
        for (n, axis) in axes.iter().enumerate() {
            self.shape[n] = bounds.size()[axis] as usize;
            if let Some(position) = self.mapping.positions[n] {
                self.mapping.corner[position] = (bounds.lo[axis] - frame.lo[axis]) as usize;
            }
        }
    }
}
