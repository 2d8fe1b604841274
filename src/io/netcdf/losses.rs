//! Detects data that would be lost if a NetCDF output overwrote its own input file.

use halocline_core::element::Scalar;
use itertools::Itertools;

use super::{
    layout::FileLayout,
    provenance::PREFIX,
    reader::Reader,
    schema::{Schema, Type, Variable},
};

impl FileLayout {
    /// Describes the first group, values, precision or attribute of `input` that this output would
    /// not preserve, or returns `None` if nothing would be lost.
    pub fn loss(&self, input: &Reader) -> Option<String> {
        let found = &input.file.schema;
        if let Some(group) = found.groups.first() {
            return Some(format!("the group `{group}`"));
        }
        let count = |schema: &Schema, variable| {
            schema
                .shape(variable)
                .iter()
                .map(|&size| size.max(1))
                .product::<usize>()
        };
        let is_rebound = |name: &String| {
            input
                .binding
                .names
                .get(name)
                .is_some_and(|source| source != name)
        };
        let is_lost = |(name, theirs): &(&String, _)| {
            let own = self.schema.variables.get(*name);
            is_rebound(name)
                || own.is_none_or(|own| count(&self.schema, own) < count(found, *theirs))
        };
        let lost = found
            .variables
            .iter()
            .filter(is_lost)
            .map(|(name, _)| name)
            .join("`, `");
        if !lost.is_empty() {
            return Some(format!("values of `{lost}`"));
        }
        // Check global attributes too, since a scalar read from one is written back as a variable.
        let scalars = found
            .attributes
            .0
            .iter()
            .map(|(name, values)| (name, values.ty));
        let mut types = found
            .variables
            .iter()
            .map(|(name, variable)| (name, variable.ty))
            .chain(scalars);
        if let Some((name, _)) = types.find(|(name, ty)| self.narrows(name, *ty)) {
            return Some(format!("the precision of `{name}`"));
        }
        let dropped = |(name, theirs): (&String, &Variable)| {
            let own = &self.schema.variables[name].attributes;
            let mut attributes = theirs.attributes.0.keys();
            let is_kept = |each: &str| {
                each.starts_with('_')
                    || each.starts_with(PREFIX)
                    || each == "coordinates"
                    || own.0.contains_key(each)
            };
            attributes
                .find(|each| !is_kept(each))
                .map(|attribute| format!("the attribute `{attribute}` of `{name}`"))
        };
        found.variables.iter().find_map(dropped)
    }

    /// Whether `name` is a parameter whose type cannot represent every value of the NetCDF type
    /// `ty`.
    fn narrows(&self, name: &str, ty: Type) -> bool {
        let parameter = self
            .slots
            .iter()
            .map(|slot| &slot.parameter)
            .find(|each| each.name == name);
        // A boolean is stored as a byte. Reading accepts only 0 and 1, so no value is lost.
        let element = parameter.map(|each| {
            if each.element == Scalar::Bool {
                Scalar::I8
            } else {
                each.element
            }
        });
        element
            .zip(ty.encoding())
            .is_some_and(|(element, encoding)| !encoding.fits(element))
    }
}
