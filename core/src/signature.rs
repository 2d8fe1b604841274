//! What a program takes and gives.

use serde::{Deserialize, Serialize};

use crate::{
    element::Scalar,
    geometry::{Axes, Bounds, Point},
};

/// The bounds of an argument that no cast gives any, and that therefore nothing uses.
pub const UNUSED_FIELD: Bounds = Bounds::new([0; 3], [1; 3]);

/// The interface of a program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    /// The name of its function.
    pub name: String,
    /// The number of points along i, j and k.
    pub domain: Point,
    /// Its arguments, in order.
    pub parameters: Vec<Parameter>,
}

/// One argument of a program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parameter {
    /// Its name in a case folder.
    pub name: String,
    /// The type of the scalar, or of the field's elements.
    pub element: Scalar,
    /// What kind of field it is; a scalar has none.
    pub field: Option<FieldParameter>,
}

/// The shape and the use of a field that is an argument.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldParameter {
    /// The axes along which it varies.
    pub axes: Axes,
    /// Its points, halo included.
    pub bounds: Bounds,
    /// The sizes of its data dimensions.
    pub data: Vec<i64>,
    /// Whether some result depends on what it holds at the start.
    pub read: bool,
    /// Whether the program stores to it.
    pub written: bool,
}

impl FieldParameter {
    /// For each of its axes, that axis and the halo that its bounds give it there.
    pub fn halo(&self, domain: Point) -> impl Iterator<Item = (usize, [i64; 2])> {
        self.axes
            .iter()
            .map(move |axis| (axis, self.bounds.halo(domain, axis)))
    }
}

/// What the values that a program stores to a field depend on.
#[derive(Clone, Debug, Default)]
pub struct Footprint {
    /// The number of each parameter that a point depends on, and the box of the offsets at which it does.
    pub reads: Vec<(usize, Bounds)>,
    /// The points that are stored to.
    pub stored: Option<Bounds>,
}

impl Parameter {
    /// The shape of its array: the sizes along its axes, then its data dimensions.
    pub fn shape(&self) -> Vec<usize> {
        let sizes = |field: &FieldParameter| {
            [field.axes.pick(field.bounds.size()), field.data.clone()].concat()
        };
        self.field
            .iter()
            .flat_map(sizes)
            .map(|size| size as usize)
            .collect()
    }
}

/// What a program needs of a caller's arrays on one domain.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outline {
    /// Its parameters, with the bounds that arrays have in a case folder.
    pub signature: Signature,
    /// For each field in use, the box around all that is read or written of it.
    pub touched: Vec<Option<Bounds>>,
}

impl Outline {
    /// The halo that a field in use needs along i, j and k, as [`Bounds::halo`] counts it.
    pub fn halo(&self, parameter: usize) -> Option<[[i64; 2]; 3]> {
        let touched = self.touched[parameter]?;
        let axes = self.signature.parameters[parameter].field.as_ref()?.axes;
        Some([0, 1, 2].map(|axis| match axes.contains(axis) {
            true => touched.halo(self.signature.domain, axis),
            false => [0, 0],
        }))
    }
}
