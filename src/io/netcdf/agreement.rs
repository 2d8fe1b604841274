//! Refuses variables that would meet at different places or dates, and flags that do not apply to a file.

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    geometry::AXIS_NAMES,
    signature::Signature,
};
use itertools::Itertools;

use super::reader::{Reader, Source};
use crate::io::case::{binding::Role, staggering::GridDimension};

/// A variable along one axis.
struct Course<'r> {
    variable: &'r str,
    axis: usize,
    dimension: GridDimension,
    stated: Option<Role>,
    /// Whether its coordinates grow upwards, if it says.
    is_positive_up: Option<bool>,
}

impl Reader {
    /// Refuses what is stated of the file but does not apply to it, and fields that do not go together.
    pub fn check(&self, signature: &Signature) -> Result<()> {
        let dimensions = self.file.schema.dimensions.keys().map(String::as_str);
        self.binding.check(signature, &dimensions.collect_vec())?;
        // Reading a parameter reports what is wrong with its variable.
        let sources = (signature.parameters.iter())
            .filter_map(|each| Some((each.name.as_str(), self.source(each).ok()??)));
        let sources = sources.collect_vec();
        self.check_records(&sources)?;
        let mut courses = Vec::new();
        for (_, source) in &sources {
            for (axis, position) in source.on_grid() {
                courses.push(self.course(source, axis, &source.variable.dimensions[position])?);
            }
        }
        let pairs = courses.iter().cartesian_product(&courses);
        let mut pairs = pairs.filter(|(a, b)| a.axis == b.axis);
        pairs.try_for_each(|(a, b)| self.check_directions(a, b))
    }

    fn check_records(&self, sources: &[(&str, Source)]) -> Result<()> {
        let mut unstated = Vec::new();
        for (parameter, source) in sources {
            match (
                source.mapping.time,
                self.binding.records.contains_key(*parameter),
            ) {
                (None, true) => {
                    return Err(
                        self.fault(source.name, "has no records for `--record` to choose from")
                    );
                }
                (Some(time), false) if self.binding.record.is_none() => {
                    let times = self.grid_dimension(&source.variable.dimensions[time])?;
                    let last = times.coordinates.and_then(|all| all.last().copied());
                    let date = |last| format!("{last} {}", times.units.unwrap_or_default());
                    unstated.extend(last.map(|last| (*parameter, date(last))));
                }
                _ => {}
            }
        }
        if self.binding.record.is_some() && sources.iter().all(|(_, it)| it.mapping.time.is_none())
        {
            let message = format!(
                "no variable that is read from {} has records for `--record` to choose from",
                self.name
            );
            return Err(Diagnostic::new(message)
                .note("`--axis DIMENSION=time` makes records of a dimension"));
        }
        let mut pairs = unstated.iter().tuple_windows();
        let Some(((a, own), (b, theirs))) = pairs.find(|(a, b)| a.1 != b.1) else {
            return Ok(());
        };
        let (own, theirs) = (own.trim_end(), theirs.trim_end());
        let message = format!(
            "`{a}` and `{b}` in {} end at different times: {own}, and {theirs}",
            self.name
        );
        let advice =
            format!("`--record {b}=N` chooses a record, and `--record -1` the last of each");
        Err(Diagnostic::new(message).note(advice))
    }

    fn course<'r>(&self, source: &Source<'r>, axis: usize, name: &str) -> Result<Course<'r>> {
        let coordinate = self.file.schema.coordinate(name);
        let positive = coordinate.and_then(|own| own.attributes.text("positive"));
        Ok(Course {
            variable: source.name,
            axis,
            dimension: self.grid_dimension(name)?,
            stated: self.binding.roles.get(name).copied(),
            is_positive_up: positive.map(|way| way.eq_ignore_ascii_case("up")),
        })
    }

    fn check_directions(&self, a: &Course, b: &Course) -> Result<()> {
        let (own, theirs, axis) = (&a.dimension.name, &b.dimension.name, AXIS_NAMES[a.axis]);
        if [a, b]
            .iter()
            .any(|it| it.stated == Some(Role::Axis(it.axis)))
        {
            return Ok(());
        }
        let ways = a.dimension.rises().zip(b.dimension.rises());
        let why = match (ways, a.is_positive_up.zip(b.is_positive_up)) {
            (Some((x, y)), Some((x_up, y_up))) if x == x_up && y != y_up => {
                format!("`{own}` runs up, and `{theirs}` down")
            }
            (Some((true, false)), None) => format!("`{own}` rises, and `{theirs}` falls"),
            (None, _)
                if (a.stated, b.stated) == (Some(Role::Reversed(a.axis)), None)
                    && a.dimension.conventional_offset(&b.dimension).is_some() =>
            {
                format!("`{own}` is read backwards, and `{theirs}` is not")
            }
            _ => return Ok(()),
        };
        let message = format!(
            "`{}` and `{}` in {} run opposite ways along {axis}: {why}",
            a.variable, b.variable, self.name
        );
        Err(Diagnostic::new(message)
            .note(format!(
                "`--axis {theirs}=-{axis}` reads `{theirs}` backwards, so that the same places meet"
            ))
            .note(format!(
                "`--axis {theirs}={axis}` pairs them index by index"
            )))
    }
}
