//! The attributes by which a run goes on from one of our own files.

use halocline_core::{
    element::Scalar,
    geometry::{Bounds, Point},
};
use indexmap::IndexMap;
use itertools::Itertools;

use super::schema::Attributes;
use crate::io::case::{Origin, binding::Role};

/// What the names of all our attributes start with.
pub const PREFIX: &str = "halocline_";

const VERSION: i64 = 1;

/// The run that wrote a file.
pub struct Provenance {
    pub program: String,
    /// The hash of its source, and whether its arithmetic was fast. A file need not say.
    pub digest: Option<String>,
    pub fast_math: Option<bool>,
    /// What was stated of its dimensions.
    pub roles: IndexMap<String, Role>,
    pub domain: Point,
    pub precision: Option<Scalar>,
    /// The name of the variable that counts the steps.
    pub steps: String,
}

/// Where a field lay in that run.
#[derive(Clone, Copy)]
pub struct Placement {
    pub bounds: Bounds,
    /// The points that its variable's dimensions cover. Those outside `bounds` are padding.
    pub frame: Bounds,
}

impl Provenance {
    /// From a file's attributes. The error completes a sentence on the file.
    pub fn read(attributes: &Attributes) -> Result<Option<Self>, String> {
        if let Some([version]) = attributes
            .integers("halocline_format")
            .filter(|&[n]| n != VERSION)
        {
            return Err(format!(
                "is in version {version} of Halocline's format, but only {VERSION} is known"
            ));
        }
        let role = |pair: &str| {
            let (dimension, role) = pair.rsplit_once('=')?;
            Some((dimension.to_owned(), role.parse().ok()?))
        };
        let stated = || {
            let precision = attributes.text("halocline_precision");
            let mut precisions = [Scalar::F32, Scalar::F64].into_iter();
            Some(Self {
                program: attributes.text("halocline_program")?.to_owned(),
                digest: attributes.text("halocline_digest").map(str::to_owned),
                fast_math: attributes.text("halocline_math").map(|math| math == "fast"),
                roles: attributes
                    .text("halocline_axes")
                    .unwrap_or_default()
                    .split(',')
                    .filter_map(role)
                    .collect(),
                domain: attributes.integers("halocline_domain")?,
                precision: precisions.find(|each| precision == Some(&each.to_string())),
                steps: attributes.text("halocline_steps")?.to_owned(),
            })
        };
        Ok(stated())
    }

    /// Why a run of the program `name` would not go on from this one, unless it would.
    pub fn difference(&self, name: &str, origin: &Origin) -> Option<&'static str> {
        let precisions = [self.precision, origin.precision].map(|each| each.unwrap_or(Scalar::F64));
        let reversed = |roles: &IndexMap<String, Role>| {
            let reversed = roles
                .values()
                .filter(|role| matches!(role, Role::Reversed(_)));
            reversed.map(Role::to_string).sorted().collect_vec()
        };
        if self.program != name
            || self
                .digest
                .as_ref()
                .is_some_and(|own| *own != origin.digest)
        {
            Some("by another program")
        } else if self.fast_math.is_some_and(|own| own != origin.fast_math) {
            Some(if origin.fast_math {
                "with `--math strict`"
            } else {
                "with `--math fast`"
            })
        } else if precisions[0] != precisions[1] {
            Some("in another precision")
        } else if !origin.binding.names.is_empty() || !origin.binding.records.is_empty() {
            Some("with its fields bound otherwise")
        } else {
            (reversed(&self.roles) != reversed(&origin.binding.roles))
                .then_some("with an axis the other way round")
        }
    }

    pub fn write(&self, attributes: &mut Attributes) {
        attributes.set_integers("halocline_format", &[VERSION]);
        attributes.set_text("halocline_program", &self.program);
        if let Some(digest) = &self.digest {
            attributes.set_text("halocline_digest", digest);
        }
        if let Some(is_fast) = self.fast_math {
            attributes.set_text("halocline_math", if is_fast { "fast" } else { "strict" });
        }
        if !self.roles.is_empty() {
            let mut pairs = self
                .roles
                .iter()
                .map(|(dimension, role)| format!("{dimension}={role}"));
            attributes.set_text("halocline_axes", &pairs.join(","));
        }
        attributes.set_integers("halocline_domain", &self.domain);
        if let Some(precision) = self.precision {
            attributes.set_text("halocline_precision", &precision.to_string());
        }
        attributes.set_text("halocline_steps", &self.steps);
    }
}

impl Placement {
    /// From a variable's attributes.
    pub fn read(attributes: &Attributes) -> Option<Self> {
        let bounds = |name| {
            let [a, b, c, d, e, f] = attributes.integers(name)?;
            Some(Bounds::new([a, b, c], [d, e, f]))
        };
        let (bounds, frame) = (bounds("halocline_bounds")?, bounds("halocline_frame")?);
        (!bounds.is_empty() && frame.includes(bounds)).then_some(Self { bounds, frame })
    }

    pub fn write(self, attributes: &mut Attributes) {
        for (name, Bounds { lo, hi }) in [
            ("halocline_bounds", self.bounds),
            ("halocline_frame", self.frame),
        ] {
            attributes.set_integers(name, &[lo, hi].concat());
        }
    }
}
