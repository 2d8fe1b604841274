//! The two ways in which a call gets its arguments: for a launch now, or for a deferred one.

use halocline::embed::{Parameter, Place, View};
use pyo3::{
    prelude::*,
    types::{PyFloat, PyInt},
};

use crate::{arrays::unfit, lease::Leases, loans::Loans, scalars};

pub trait Lender<'py> {
    fn view(&mut self, array: &Bound<'py, PyAny>, parameter: &Parameter) -> PyResult<View>;

    fn scalar(&self, number: &Bound<'py, PyAny>, parameter: &Parameter) -> PyResult<u64> {
        scalars::bits(number, parameter.element)
    }
}

/// Lends the arrays of a deferred call. It refuses whatever would have to read an array now.
pub struct Deferring<'l, 'py> {
    pub leases: &'l mut Leases,
    pub stream: Option<&'l Bound<'py, PyAny>>,
    /// The device and the stream of the arrays so far.
    pub place: Option<Place>,
}

impl<'py> Lender<'py> for Loans<'py> {
    fn view(&mut self, array: &Bound<'py, PyAny>, parameter: &Parameter) -> PyResult<View> {
        Loans::view(self, array, parameter)
    }
}

impl<'py> Lender<'py> for Deferring<'_, 'py> {
    fn view(&mut self, array: &Bound<'py, PyAny>, _: &Parameter) -> PyResult<View> {
        let lent = self.leases.borrow(array, self.stream);
        let lent = lent.filter(|&(_, place)| *self.place.get_or_insert(place) == place);
        lent.map(|(view, _)| view)
            .ok_or_else(|| unfit("it cannot wait".to_owned()))
    }

    fn scalar(&self, number: &Bound<'py, PyAny>, parameter: &Parameter) -> PyResult<u64> {
        deferred_scalar(number, parameter)
    }
}

/// The bits of a deferred call's scalar. It must be a number, since converting anything else may read an array.
pub fn deferred_scalar(number: &Bound<PyAny>, parameter: &Parameter) -> PyResult<u64> {
    let is_builtin = number.is_instance_of::<PyFloat>() || number.is_instance_of::<PyInt>();
    match is_builtin || number.extract::<bool>().is_ok() || scalars::is_number(number)? {
        true => scalars::bits(number, parameter.element),
        false => Err(unfit("it cannot wait".to_owned())),
    }
}
