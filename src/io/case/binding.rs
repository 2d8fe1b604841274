//! The user's choices of how input arrays map to a program's parameters (`--bind`, `--record`,
//! `--axis`, `--origin` and `--dims`). They override what is inferred from the files.

use std::{fmt, str::FromStr};

use halocline_core::{
    diagnostic::{Diagnostic, Result, suggest},
    geometry::{AXIS_NAMES, Axes},
    signature::Signature,
};
use indexmap::IndexMap;
use itertools::Itertools;

/// How the arrays of the inputs are bound to a program's parameters.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Binding {
    /// Maps a parameter's name to the name of the array or NetCDF variable that it is read from.
    pub names: IndexMap<String, String>,
    /// The NetCDF record (time index) to read. A negative one counts from the end, and the default
    /// is the last.
    pub record: Option<i64>,
    /// Overrides `record` for individual parameters, by name.
    pub records: IndexMap<String, i64>,
    /// Maps a NetCDF dimension's name to the grid axis, or time, that it represents.
    pub roles: IndexMap<String, Role>,
    /// Pairs of a field's or dimension's name and the index in it at which the domain starts.
    pub origins: Vec<(String, Origins)>,
    /// The names of the NetCDF output dimensions of each field that is not in the inputs.
    pub dimensions: IndexMap<String, Vec<String>>,
}

/// What a NetCDF dimension represents: a grid axis, or time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// A grid axis: 0 is i, 1 is j and 2 is k.
    Axis(usize),
    /// A grid axis, read backwards from the dimension's last point to its first.
    Reversed(usize),
    /// The time dimension, of which one record is read.
    Time,
}

/// The array indices of the domain's first point, parsed from `1,1,0` or `j:2`. An index without an
/// axis name applies to the field's axis at the same position in the list.
#[derive(Clone, Debug)]
pub struct Origins(Vec<(Option<usize>, i64)>);

impl Binding {
    /// Finds a parameter's array among the `names` in `file`. Without `--bind`, that is the array
    /// with the parameter's own name, or else one that differs only in punctuation, as `u-wind`
    /// does from `u_wind`.
    pub(crate) fn array_of<'n>(
        &self,
        parameter: &str,
        names: impl Iterator<Item = &'n str> + Clone,
        file: &str,
    ) -> Result<Option<&'n str>> {
        let named = |wanted: &str| names.clone().find(|&name| name == wanted);
        if let Some(stated) = self.names.get(parameter) {
            let message = format!("`--bind` names `{stated}`, which is not in {file}");
            let missing = || match named(parameter) {
                Some(own) => Diagnostic::new(message)
                    .note(format!("it has `{own}`, which is read without `--bind`")),
                None => suggest(Diagnostic::new(message), stated, names.clone()),
            };
            return named(stated.trim_start_matches('/'))
                .map(Some)
                .ok_or_else(missing);
        }
        if let Some(own) = named(parameter) {
            return Ok(Some(own));
        }
        let is_punctuation = |c: char| !c.is_alphanumeric() && c != '/';
        let alike = names.filter(|name| name.replace(is_punctuation, "_") == parameter);
        alike.at_most_one().map_err(|mut several| {
            let all = several.join("` or `");
            Diagnostic::new(format!("`{parameter}` could be `{all}` in {file}"))
                .note(format!("`--bind {parameter}=NAME` says which"))
        })
    }

    /// The `--origin` index along `axis` for a field on `axes`. One given for the field itself
    /// takes precedence over one given for its `dimension`.
    pub(crate) fn origin(
        &self,
        (field, axes): (&str, Axes),
        dimension: Option<&str>,
        axis: usize,
    ) -> Option<i64> {
        self.stated_origin(field, axes, axis)
            .or_else(|| self.dimension_origin(dimension?))
    }

    /// The `--origin` index given for a NetCDF dimension, if any.
    pub(crate) fn dimension_origin(&self, dimension: &str) -> Option<i64> {
        self.stated_origin(dimension, Axes::leading(1), 0)
    }

    fn stated_origin(&self, name: &str, axes: Axes, axis: usize) -> Option<i64> {
        let mut own = self.origins.iter().rev().filter(|each| each.0 == name);
        own.find_map(|(_, origins)| origins.along(axis, axes))
    }

    /// Validates the binding as [`Self::check`] does, for NumPy inputs, which have neither records
    /// nor named dimensions.
    pub(crate) fn check_without_netcdf(&self, signature: &Signature) -> Result<()> {
        if self.record.is_some() || !self.records.is_empty() {
            return Err(Diagnostic::new(
                "`--record` needs a NetCDF file as `--inputs`",
            ));
        }
        self.check(signature, &[])
    }

    /// Checks that every name in the binding is a parameter of the program or one of the inputs'
    /// `dimensions`, and that each origin has indices that suit its axes.
    pub(crate) fn check(&self, signature: &Signature, dimensions: &[&str]) -> Result<()> {
        let parameter = |name: &str| signature.parameters.iter().find(|each| each.name == name);
        let unknown = |flag: &str, name: &str, kind: &str| {
            let parameters = signature.parameters.iter().map(|each| each.name.as_str());
            let error = Diagnostic::new(format!("`{flag}` names `{name}`, which is no {kind}"));
            suggest(error, name, parameters.chain(dimensions.iter().copied()))
        };
        let named = itertools::chain!(
            self.names.keys().map(|name| ("--bind", name)),
            self.records.keys().map(|name| ("--record", name)),
            self.dimensions.keys().map(|name| ("--dims", name)),
        );
        for (flag, name) in named {
            parameter(name).ok_or_else(|| unknown(flag, name, "parameter of the program"))?;
        }
        if let Some(name) = self
            .roles
            .keys()
            .find(|name| !dimensions.contains(&name.as_str()))
        {
            return Err(unknown("--axis", name, "dimension of the inputs"));
        }
        for (name, Origins(indices)) in &self.origins {
            let suits = match parameter(name).and_then(|each| each.field.as_ref()) {
                Some(field) => indices.iter().all(|(axis, _)| match axis {
                    Some(axis) => field.axes.contains(*axis),
                    None => indices.len() == field.axes.rank(),
                }),
                None if dimensions.contains(&name.as_str()) => matches!(indices[..], [(None, _)]),
                None => {
                    return Err(unknown(
                        "--origin",
                        name,
                        "field or dimension of the inputs",
                    ));
                }
            };
            if !suits {
                let message = format!("`--origin` needs one index for each axis of `{name}`");
                return Err(Diagnostic::new(message).note("or name a field's axis, as in `u=i:1`"));
            }
        }
        Ok(())
    }
}

impl Origins {
    fn along(&self, wanted: usize, axes: Axes) -> Option<i64> {
        let mut indices = self.0.iter().zip(axes.iter());
        let found = indices.find(|((named, _), next)| named.unwrap_or(*next) == wanted);
        found.map(|((_, index), _)| *index)
    }
}

fn axis_named(name: &str) -> Option<usize> {
    AXIS_NAMES.iter().position(|axis| axis.to_string() == name)
}

impl FromStr for Origins {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let item = |item: &str| {
            let (axis, index) = match item.split_once(':') {
                Some((axis, index)) => (Some(axis_named(axis)?), index),
                None => (None, item),
            };
            Some((axis, index.parse::<i32>().ok()?.into()))
        };
        let items: Option<_> = text.split(',').map(item).collect();
        items
            .map(Self)
            .ok_or("expected indices, as in 1,1,0 or j:2")
    }
}

impl FromStr for Role {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let role = match text.strip_prefix('-') {
            Some(axis) => axis_named(axis).map(Self::Reversed),
            None if text == "time" => Some(Self::Time),
            None => axis_named(text).map(Self::Axis),
        };
        role.ok_or("expected i, j, k, -i, -j, -k or time")
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Axis(axis) => write!(f, "{}", AXIS_NAMES[axis]),
            Self::Reversed(axis) => write!(f, "-{}", AXIS_NAMES[axis]),
            Self::Time => write!(f, "time"),
        }
    }
}
