//! What an output would lose if it took the place of its input.

use halocline_core::element::Scalar;
use itertools::Itertools;

use super::{
    layout::Layout,
    provenance::PREFIX,
    reader::Reader,
    schema::{Schema, Type, Variable},
};

impl Layout {
    /// The first part of the input that the output has no place for, if there is one.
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
        // A scalar may come from an attribute, and then becomes a variable.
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

    /// Whether the parameter of this name, if there is one, cannot hold every value of a type.
    fn narrows(&self, name: &str, ty: Type) -> bool {
        let parameter = self
            .slots
            .iter()
            .map(|slot| &slot.parameter)
            .find(|each| each.name == name);
        // A boolean is a byte, which was read only if it is 0 or 1.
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
