//! Prints applies and sweeps as MLIR.

use std::collections::HashMap;

use halocline_core::geometry::Axes;
use itertools::Itertools;

use super::{Printer, SsaValue, list, names, types};
use crate::tools::fuzz::tree::{Apply, Area, Grid, Id, Run, Schedule, Shape, Statement, Sweep};

/// The printer for one stage's body. Each outer value becomes an input of the stage when the body
/// first uses it.
pub(super) struct Body<'p, 't> {
    pub printer: &'p mut Printer<'t>,
    pub axes: Axes,
    pub lines: Vec<String>,
    /// Each captured outer value, with the name of the block argument that stands for it.
    inputs: Vec<(SsaValue, String)>,
    pub states: HashMap<Id, (SsaValue, Shape)>,
    pub visible: Visible,
}

/// The SSA values that dominate the next line to be printed, and so can be used in it.
#[derive(Clone, Default)]
pub(super) struct Visible {
    pub variables: HashMap<Id, SsaValue>,
    /// The SSA name of each constant printed so far, keyed by the text of its operation.
    pub constants: HashMap<String, String>,
}

impl Printer<'_> {
    pub(super) fn apply(&mut self, apply: &Apply) -> Option<()> {
        let grids = apply.outputs.iter().map(|(grid, _)| grid).collect_vec();
        let outputs: Vec<SsaValue> = grids
            .iter()
            .map(|grid| self.output(grid))
            .collect::<Option<_>>()?;
        let axes = self.tree.shape(grids.first()?)?.axes;
        let mut body = Body::new(self, axes);
        body.statements(&apply.statements)?;
        let returned = apply.outputs.iter().map(|(_, value)| body.result(value));
        let returned: Vec<SsaValue> = returned.collect::<Option<_>>()?;
        body.lines.push(format!(
            "stencil.return {} : {}",
            names(&returned),
            types(&returned)
        ));

        let head = format!("stencil.apply({})", body.bindings());
        let head = match apply.area {
            Some(_) => {
                let fields = outputs
                    .iter()
                    .map(|field| format!("{} : {}", field.name, field.ty));
                format!("{head} outs ({})", fields.format(", "))
            }
            None => format!("{} = {head} -> ({})", names(&outputs), types(&outputs)),
        };
        body.finish(head, attributes(&apply.schedule), apply.area, &grids)
    }

    pub(super) fn sweep(&mut self, sweep: &Sweep) -> Option<()> {
        let grids = sweep.states.iter().map(|state| &state.output).collect_vec();
        let writes_fields = matches!(grids.first()?, Grid::Field(_));
        let (mut states, mut outputs, mut declarations) = (HashMap::new(), Vec::new(), Vec::new());
        for state in &sweep.states {
            let (output, shape) = (self.output(&state.output)?, self.tree.shape(&state.output)?);
            let name = format!("%state{}", state.id);
            let (ty, start) = match (writes_fields, state.init) {
                (true, _) => (output.ty.clone(), Some(output.clone())),
                (false, Some(init)) => (self.ty("field", &shape, None), Some(self.temp(init)?)),
                (false, None) => (self.ty("field", &shape, None), None),
            };
            declarations.push(match start {
                Some(start) => format!("{name} = {} : {}", start.name, start.ty),
                None => name.clone(),
            });
            states.insert(state.id, (SsaValue { name, ty }, shape));
            outputs.push(output);
        }
        let size = self.tree.domain[sweep.axis];
        let mut body = Body::new(self, Axes::ALL);
        body.states = states;
        sweep.runs.iter().try_for_each(|run| body.run(run, size))?;

        let (mut head, states) = (
            format!("stencil.sweep({})", body.bindings()),
            declarations.join(", "),
        );
        if sweep.axis != 2 {
            head += &format!(" along {}", sweep.axis);
        }
        let head = match writes_fields {
            true => format!("{head} outs ({states})"),
            false => format!(
                "{} = {head} state({states}) -> ({})",
                names(&outputs),
                types(&outputs)
            ),
        };
        body.finish(head, attributes(&sweep.schedule), sweep.area, &grids)
    }

    fn output(&mut self, grid: &Grid) -> Option<SsaValue> {
        match grid {
            Grid::Temp(id) => self.declare(*id),
            Grid::Field(view) => self.view(view),
            Grid::State(_) => None,
        }
    }
}

fn attributes(schedule: &Schedule) -> Vec<String> {
    let entry = |(name, sizes): &(&str, [i64; 3])| {
        format!(
            "{name} = array<i64: {}>",
            list(sizes).trim_matches(['[', ']'])
        )
    };
    schedule.iter().map(entry).collect()
}

impl<'p, 't> Body<'p, 't> {
    pub fn new(printer: &'p mut Printer<'t>, axes: Axes) -> Self {
        Self {
            printer,
            axes,
            lines: Vec::new(),
            inputs: Vec::new(),
            states: HashMap::new(),
            visible: Visible::default(),
        }
    }

    /// Returns the block argument for the value `outer`, making it an input of the stage if it is
    /// not one yet.
    pub fn capture(&mut self, outer: SsaValue) -> SsaValue {
        let ty = outer.ty.clone();
        let known = self.inputs.iter().position(|(input, _)| *input == outer);
        let position = known.unwrap_or_else(|| {
            self.inputs
                .push((outer, format!("%in{}", self.inputs.len())));
            self.inputs.len() - 1
        });
        let name = self.inputs[position].1.clone();
        SsaValue { name, ty }
    }

    /// Prints `opening {`, and then the region's contents by calling `inside`. Values defined there
    /// go out of scope afterwards. The caller prints the closing brace.
    pub fn region<T>(&mut self, opening: String, inside: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.visible.clone();
        self.lines.push(format!("{opening} {{"));
        let outcome = inside(self);
        self.visible = outer;
        outcome
    }

    pub fn close(&mut self) {
        self.lines.push("}".to_owned());
    }

    fn bindings(&self) -> String {
        let binding = |(outer, inner): &(SsaValue, String)| {
            format!("{inner} = {} : {}", outer.name, outer.ty)
        };
        self.inputs.iter().map(binding).join(", ")
    }

    fn finish(
        self,
        head: String,
        attributes: Vec<String>,
        area: Option<Area>,
        outputs: &[&Grid],
    ) -> Option<()> {
        let Self {
            printer,
            lines,
            axes,
            ..
        } = self;
        printer.lines.push(match attributes.is_empty() {
            true => format!("{head} {{"),
            false => format!("{head} attributes {{{}}} {{", attributes.join(", ")),
        });
        printer.lines.extend(lines);
        let bounds = area.map(|area| format!(" to {}", printer.area(area, axes)));
        printer
            .lines
            .push(format!("}}{}", bounds.unwrap_or_default()));
        outputs.iter().try_for_each(|output| match output {
            Grid::Temp(id) => printer.publish(*id),
            _ => Some(()),
        })
    }

    fn run(&mut self, run: &Run, size: i64) -> Option<()> {
        let direction = if run.backward { "backward" } else { "forward" };
        let [lower, upper] = run.levels.map(|mark| mark.resolve(size));
        let mut opening = format!("stencil.levels {direction} {lower} to {upper}");
        run.phases.first()?;
        for phase in &run.phases {
            self.region(opening, |body| body.statements(phase))?;
            opening = "},".to_owned();
        }
        self.close();
        Some(())
    }

    fn statements(&mut self, statements: &[Statement]) -> Option<()> {
        for statement in statements {
            match statement {
                Statement::Let(id, value) => {
                    let value = self.value(value)?;
                    self.visible.variables.insert(*id, value);
                }
                Statement::Write(place, value) => {
                    let value = self.value(value)?.name;
                    let (prefix, place) = self.place(place)?;
                    self.lines
                        .push(format!("stencil.{prefix}write {value} to {place}"));
                }
                Statement::If(condition, then, otherwise) => {
                    let opening = format!("scf.if {}", self.value(condition)?.name);
                    self.region(opening, |body| body.statements(then))?;
                    if !otherwise.is_empty() {
                        self.region("} else".to_owned(), |body| body.statements(otherwise))?;
                    }
                    self.close();
                }
            }
        }
        Some(())
    }
}
