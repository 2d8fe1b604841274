//! The attributes by which a run goes on from one of our own files.

use halocline_dialects::{
    geometry::{Bounds, Point},
    ir::Scalar,
};

use super::schema::Attributes;

/// What the names of all our attributes start with.
pub const PREFIX: &str = "halocline_";

const VERSION: i64 = 1;

/// The run that wrote a file.
pub struct Provenance {
    pub program: String,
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
        let stated = || {
            let precision = attributes.text("halocline_precision");
            let mut precisions = [Scalar::F32, Scalar::F64].into_iter();
            Some(Self {
                program: attributes.text("halocline_program")?.to_owned(),
                domain: attributes.integers("halocline_domain")?,
                precision: precisions.find(|each| precision == Some(&each.to_string())),
                steps: attributes.text("halocline_steps")?.to_owned(),
            })
        };
        Ok(stated())
    }

    pub fn write(&self, attributes: &mut Attributes) {
        attributes.set_integers("halocline_format", &[VERSION]);
        attributes.set_text("halocline_program", &self.program);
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
