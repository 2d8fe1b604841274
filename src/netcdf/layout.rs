//! Decides the dimensions, variables and attributes of an output.

use std::{array, ops::Range};

use halocline_dialects::{
    diagnostic::Result,
    geometry::{AXIS_NAMES, Bounds},
    ir::Scalar,
};
use halocline_passes::analysis::{FieldParameter, Parameter};
use indexmap::IndexMap;
use itertools::Itertools;

use super::{
    axes::{CF_AXES, Mapping, is_time},
    provenance::{PREFIX, Placement, Provenance},
    reader::{Reader, Source},
    schema::{Attributes, Dimension, Schema, Type, Variable},
};
use crate::{
    case::{Window, number::Number},
    record::Subject,
};

/// Attributes of a field that would not be true of the values that we write.
const OUTDATED: &str = "scale_factor add_offset missing_value valid_range valid_min valid_max \
    actual_range dtype ancillary_variables cell_measures";

/// Attributes that name other variables, which are carried over with their owner.
const REFERENCES: [&str; 4] = ["coordinates", "grid_mapping", "bounds", "formula_terms"];

/// The plan of a file.
pub struct Layout {
    pub schema: Schema,
    /// One for each parameter.
    pub slots: Vec<Slot>,
    /// The variables that are copied from the input.
    pub copies: Vec<String>,
    /// The coordinate variables that count points, each with its first value.
    pub indices: Vec<(String, i64)>,
    /// The name of the variable that counts steps.
    pub steps: String,
}

/// Where a parameter goes. Its variable may have padding, so as to share dimensions with others.
pub struct Slot {
    pub parameter: Parameter,
    /// For the padded array.
    pub mapping: Mapping,
    /// The part of the padded array that is the parameter's.
    pub held: Window,
}

struct Planner<'p> {
    subject: Subject<'p>,
    input: Option<&'p Schema>,
    schema: Schema,
    /// The axis and the points of each dimension on the grid.
    grid: IndexMap<String, (usize, Range<i64>)>,
    /// The input's name for each dimension that comes from there.
    carried: IndexMap<String, String>,
}

impl Layout {
    pub fn new(subject: Subject, input: Option<&Reader>, is_series: bool) -> Result<Self> {
        let parameters = &subject.signature.parameters;
        let source = |parameter| input.map_or(Ok(None), |input| input.source(parameter));
        let sources: Vec<_> = parameters.iter().map(source).try_collect()?;
        let mut planner = Planner {
            subject,
            input: input.map(|input| &input.file.schema),
            schema: Schema::default(),
            grid: IndexMap::new(),
            carried: IndexMap::new(),
        };
        // Those of the input go first, as they bring the dimensions that the others use.
        let given = parameters.iter().zip(&sources);
        let given = given
            .map(|(parameter, source)| Some(planner.carry(parameter, source.as_ref()?)))
            .collect_vec();
        let new = parameters
            .iter()
            .zip(&given)
            .filter(|(_, slot)| slot.is_none());
        planner.cover(
            &new.filter_map(|(parameter, _)| parameter.field.as_ref())
                .collect_vec(),
        );
        let slots = parameters.iter().zip(given);
        let mut slots = slots
            .map(|(parameter, slot)| slot.unwrap_or_else(|| planner.invent(parameter)))
            .collect_vec();
        let copies = planner.copy_coordinates();
        let indices = planner.count_points();
        let steps = planner.count_steps(&mut slots, is_series);
        planner.describe(&steps);
        Ok(Self {
            schema: planner.schema,
            slots,
            copies,
            indices,
            steps,
        })
    }
}

impl Planner<'_> {
    /// Declares a parameter as the input does, but for its time.
    fn carry(&mut self, parameter: &Parameter, source: &Source) -> Slot {
        let input = self.input.expect("a source is in the input");
        let Mapping {
            positions, time, ..
        } = &source.mapping;
        let kept = source
            .variable
            .dimensions
            .iter()
            .enumerate()
            .filter(|(n, _)| Some(*n) != *time);
        let dimensions = kept
            .map(|(_, name)| self.carry_dimension(name))
            .collect_vec();
        let shifted = |n: usize| n - usize::from(time.is_some_and(|time| time < n));
        let positions = positions
            .iter()
            .map(|position| position.map(shifted))
            .collect_vec();
        let mut frame = Bounds::EVERYWHERE;
        if let Some(field) = &parameter.field {
            frame = field.bounds;
            for (axis, position) in field.axes.iter().zip(&source.mapping.positions) {
                let Some(n) = *position else { continue };
                let first = field.bounds.lo[axis] - source.mapping.corner[n] as i64;
                let points = first..first + input.shape(source.variable)[n] as i64;
                frame = frame.with_range(axis, points.clone());
                self.grid
                    .entry(dimensions[shifted(n)].clone())
                    .or_insert((axis, points));
            }
        }
        let attributes = source.variable.attributes.filtered(|name| {
            !name.starts_with('_')
                && !name.starts_with(PREFIX)
                && !OUTDATED.split_whitespace().contains(&name)
        });
        self.declare(parameter, dimensions, positions, frame, attributes)
    }

    /// The output's name for a dimension of the input.
    fn carry_dimension(&mut self, name: &str) -> String {
        if let Some((own, _)) = self.carried.iter().find(|(_, theirs)| *theirs == name) {
            return own.clone();
        }
        let input = self.input.expect("the dimension is the input's");
        // A parameter may be a dimension's coordinate variable, as long as it does not change.
        let is_coordinate = input
            .variables
            .get(name)
            .is_some_and(|each| each.dimensions == [name])
            && !self
                .subject
                .results()
                .any(|(_, result)| result.name == name)
            && !self.schema.dimensions.contains_key(name);
        let own = if is_coordinate {
            name.to_owned()
        } else {
            self.unused(name)
        };
        self.add_dimension(&own, input.dimensions[name].size);
        self.carried.insert(own.clone(), name.to_owned());
        own
    }

    /// Adds a dimension along each axis for those of `fields` that fit in none of the input's.
    fn cover(&mut self, fields: &[&FieldParameter]) {
        for (axis, name) in AXIS_NAMES.into_iter().enumerate() {
            let along = fields.iter().filter(|field| field.axes.contains(axis));
            let homeless = along.filter(|field| self.home(field, axis).is_none());
            let Some(hull) = homeless.map(|field| field.bounds).reduce(Bounds::hull) else {
                continue;
            };
            // A flat input gives a flat output.
            let is_flat = hull.range(axis) == (0..1)
                && fields.iter().all(|field| {
                    field
                        .axes
                        .iter()
                        .any(|other| self.home(field, other).is_some())
                });
            if self.carried.is_empty() || !is_flat {
                let name = self.unused(&name.to_string());
                self.add_dimension(&name, hull.size()[axis] as usize);
                self.grid.insert(name, (axis, hull.range(axis)));
            }
        }
    }

    /// The smallest dimension that covers a field along an axis, and its points.
    fn home(&self, field: &FieldParameter, axis: usize) -> Option<(String, Range<i64>)> {
        let needed = field.bounds.range(axis);
        let covering = self.grid.iter().filter(|(_, (along, points))| {
            *along == axis && points.start <= needed.start && needed.end <= points.end
        });
        let (name, (_, points)) =
            covering.min_by_key(|(_, (_, points))| points.end - points.start)?;
        Some((name.clone(), points.clone()))
    }

    /// Declares a parameter that the input has no variable for.
    fn invent(&mut self, parameter: &Parameter) -> Slot {
        let mut attributes = Attributes::default();
        let Some(field) = &parameter.field else {
            return self.declare(
                parameter,
                Vec::new(),
                Vec::new(),
                Bounds::EVERYWHERE,
                attributes,
            );
        };
        let (mut frame, mut names) = (field.bounds, Vec::new());
        for axis in field.axes.iter() {
            let (name, points) = self.home(field, axis).unzip();
            frame = frame.with_range(axis, points.unwrap_or(field.bounds.range(axis)));
            names.push(name);
        }
        // CF's order, unless another variable on these dimensions shows the file's own.
        let mut on_grid = names.iter().rev().flatten().cloned().collect_vec();
        let mut others = self.schema.variables.values();
        if let Some(model) =
            others.find(|each| on_grid.iter().all(|name| each.dimensions.contains(name)))
        {
            on_grid.sort_by_key(|name| model.dimensions.iter().position(|other| other == name));
            if model
                .dimensions
                .iter()
                .filter(|name| self.grid.contains_key(*name))
                .eq(&on_grid)
            {
                attributes = model
                    .attributes
                    .filtered(|name| matches!(name, "coordinates" | "grid_mapping"));
            }
        }
        let mut dimensions = Vec::new();
        for (n, &size) in field.data.iter().enumerate() {
            let name = self.unused(&format!("data{n}_{}", parameter.name));
            self.add_dimension(&name, size as usize);
            names.push(Some(name.clone()));
            dimensions.push(name);
        }
        dimensions.extend(on_grid);
        let position = |name: &Option<String>| {
            dimensions
                .iter()
                .position(|each| Some(each) == name.as_ref())
        };
        let positions = names.iter().map(position).collect();
        self.declare(parameter, dimensions, positions, frame, attributes)
    }

    fn declare(
        &mut self,
        parameter: &Parameter,
        dimensions: Vec<String>,
        positions: Vec<Option<usize>>,
        frame: Bounds,
        mut attributes: Attributes,
    ) -> Slot {
        let (element, ty) = (parameter.element, Type::of(parameter.element));
        let mut held = parameter
            .shape()
            .into_iter()
            .map(|size| 0..size)
            .collect_vec();
        if let Some(&FieldParameter { axes, bounds, .. }) = parameter.field.as_ref() {
            let inner = bounds.shifted(array::from_fn(|axis| -frame.lo[axis]));
            for (range, axis) in held.iter_mut().zip(axes.iter()) {
                *range = inner.lo[axis] as usize..inner.hi[axis] as usize;
            }
            if frame != bounds && element.is_float() {
                attributes.set("_FillValue", ty, &padding(element));
            }
            Placement { bounds, frame }.write(&mut attributes);
        }
        // NetCDF has no booleans, and this is how xarray marks them.
        if element == Scalar::Bool {
            attributes.set_text("dtype", "bool");
        }
        let mapping = Mapping {
            positions,
            time: None,
            corner: vec![0; dimensions.len()],
        };
        self.schema.variables.insert(
            parameter.name.clone(),
            Variable {
                ty,
                dimensions,
                attributes,
            },
        );
        Slot {
            parameter: parameter.clone(),
            mapping,
            held,
        }
    }

    /// Declares the input's coordinate variables, and all that those or the fields refer to.
    fn copy_coordinates(&mut self) -> Vec<String> {
        let (mut copies, Some(input)) = (Vec::new(), self.input) else {
            return Vec::new();
        };
        let references = |variable: &Variable| {
            let lists = REFERENCES
                .iter()
                .filter_map(|name| variable.attributes.text(name));
            lists
                .flat_map(str::split_whitespace)
                .map(str::to_owned)
                .collect_vec()
        };
        let mut wanted = self
            .schema
            .variables
            .values()
            .flat_map(references)
            .collect_vec();
        wanted.extend(self.carried.keys().cloned());
        let steps = Provenance::read(&input.attributes)
            .ok()
            .flatten()
            .map(|earlier| earlier.steps);
        while let Some(name) = wanted.pop() {
            let Some(variable) = input.variables.get(&name) else {
                continue;
            };
            // What varies in time is not true of our steps.
            let is_timeless = variable
                .dimensions
                .iter()
                .all(|each| self.carried.values().contains(each) || !is_time(input, each));
            let is_timeless =
                is_timeless && (!is_time(input, &name) || self.carried.contains_key(&name));
            let is_new =
                !self.schema.variables.contains_key(&name) && Some(&name) != steps.as_ref();
            if is_new
                && is_timeless
                && variable.ty.bytes().is_some()
                && !input.shape(variable).contains(&0)
            {
                let dimensions = variable
                    .dimensions
                    .iter()
                    .map(|each| self.carry_dimension(each))
                    .collect_vec();
                wanted.extend(references(variable).into_iter().chain(dimensions.clone()));
                self.schema.variables.insert(
                    name.clone(),
                    Variable {
                        dimensions,
                        ..variable.clone()
                    },
                );
                copies.push(name);
            }
        }
        let declared = self.schema.variables.keys().cloned().collect_vec();
        for Variable { attributes, .. } in self.schema.variables.values_mut() {
            let listed = attributes
                .text("coordinates")
                .unwrap_or_default()
                .split_whitespace();
            match listed
                .filter(|name| declared.iter().any(|each| each == name))
                .join(" ")
            {
                kept if kept.is_empty() => drop(attributes.0.shift_remove("coordinates")),
                kept => attributes.set_text("coordinates", &kept),
            }
        }
        copies
    }

    /// Declares coordinates for the dimensions on the grid that have none.
    fn count_points(&mut self) -> Vec<(String, i64)> {
        let mut indices = Vec::new();
        for (name, (axis, points)) in &self.grid {
            if !self.schema.variables.contains_key(name) {
                let mut attributes = Attributes::default();
                attributes.set_text("long_name", &format!("index along {}", AXIS_NAMES[*axis]));
                attributes.set_text("axis", CF_AXES[*axis]);
                let variable = Variable {
                    ty: Type::INT,
                    dimensions: vec![name.clone()],
                    attributes,
                };
                self.schema.variables.insert(name.clone(), variable);
                indices.push((name.clone(), points.start));
            }
        }
        indices
    }

    /// Declares the count of steps, which in a series is the first dimension of every result.
    fn count_steps(&mut self, slots: &mut [Slot], is_series: bool) -> String {
        let name = self.unused(if self.is_used("time") { "step" } else { "time" });
        let mut attributes = Attributes::default();
        attributes.set_text("long_name", "time steps made");
        attributes.set_text("units", "1");
        attributes.set_text("axis", "T");
        let mut dimensions = Vec::new();
        if is_series {
            self.schema.dimensions.shift_insert(
                0,
                name.clone(),
                Dimension {
                    size: 0,
                    is_unlimited: true,
                },
            );
            dimensions.push(name.clone());
        }
        for (number, parameter) in self.subject.results() {
            let (variable, mapping) = (
                &mut self.schema.variables[&parameter.name],
                &mut slots[number].mapping,
            );
            if is_series {
                variable.dimensions.insert(0, name.clone());
                mapping
                    .positions
                    .iter_mut()
                    .flatten()
                    .for_each(|position| *position += 1);
                mapping.corner.push(0);
                mapping.time = Some(0);
            } else {
                let others = variable.attributes.text("coordinates").unwrap_or_default();
                let listed = format!("{others} {name}");
                variable
                    .attributes
                    .set_text("coordinates", listed.trim_start());
            }
        }
        self.schema.variables.insert(
            name.clone(),
            Variable {
                ty: Type::DOUBLE,
                dimensions,
                attributes,
            },
        );
        name
    }

    /// Sets the attributes of the file. One that gave a scalar has become a variable.
    fn describe(&mut self, steps: &str) {
        let is_kept = |name: &str| {
            !name.starts_with('_')
                && !name.starts_with(PREFIX)
                && name != "coordinates"
                && !self.is_parameter(name)
        };
        let carried = self.input.map(|input| input.attributes.filtered(is_kept));
        self.schema.attributes = carried.unwrap_or_default();
        let provenance = Provenance {
            program: self.subject.signature.name.clone(),
            domain: self.subject.signature.domain,
            precision: self.subject.origin.precision,
            steps: steps.to_owned(),
        };
        provenance.write(&mut self.schema.attributes);
    }

    fn add_dimension(&mut self, name: &str, size: usize) {
        self.schema.dimensions.insert(
            name.to_owned(),
            Dimension {
                size,
                is_unlimited: false,
            },
        );
    }

    fn is_parameter(&self, name: &str) -> bool {
        self.subject
            .signature
            .parameters
            .iter()
            .any(|each| each.name == name)
    }

    fn is_used(&self, name: &str) -> bool {
        self.is_parameter(name)
            || self.schema.dimensions.contains_key(name)
            || self.schema.variables.contains_key(name)
    }

    fn unused(&self, name: &str) -> String {
        match self.is_used(name) {
            true => self.unused(&format!("{name}_")),
            false => name.to_owned(),
        }
    }
}

/// The bytes of an element of padding: NaN, or else 0.
pub fn padding(element: Scalar) -> Vec<u8> {
    let mut bytes = vec![0; element.bytes()];
    Number::Float(f64::NAN).store(element, &mut bytes);
    bytes
}
