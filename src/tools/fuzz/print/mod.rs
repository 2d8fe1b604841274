//! Prints a generated tree as MLIR text. The functions return `None` if the tree refers to
//! something that it does not define, as it may after the reducer has removed a definition.

mod expression;
mod stage;

use std::collections::{BTreeMap, HashMap};

use halocline_core::{
    element::Scalar,
    geometry::{AXIS_NAMES, Axes, Bounds},
};
use halocline_dialects::stencil::{BoundaryRule, NAME_ATTRIBUTE};
use indexmap::IndexSet;
use itertools::Itertools;

use super::tree::{Area, Combine, Grid, Id, Origin, OuterOp, Shape, TimeLoop, Tree, View};

/// The name of the always-false function argument that [`super::tree::ExprKind::Never`] reads.
pub const NEVER: &str = "never";

/// The bounds of each field, halo included.
pub type Halos = BTreeMap<Id, Bounds>;

/// An SSA value in the printed text: its name and its type.
#[derive(Clone, Debug, PartialEq)]
struct SsaValue {
    name: String,
    ty: String,
}

/// The SSA values in scope outside the stage bodies.
#[derive(Clone, Default)]
struct Scope {
    temps: HashMap<Id, SsaValue>,
    /// The current SSA name of each field that a time loop carries: the loop's block argument
    /// inside it, and its result after it.
    carried: HashMap<Id, String>,
}

struct Printer<'t> {
    tree: &'t Tree,
    halos: &'t Halos,
    aliases: IndexSet<String>,
    lines: Vec<String>,
    scope: Scope,
    values: usize,
    uses_never: bool,
}

/// The name of field `id` in the printed text, without the `%`.
pub fn field_name(id: Id) -> String {
    format!("f{id}")
}

/// Prints `tree` as an MLIR function, with the field bounds in `halos`.
pub fn text(tree: &Tree, halos: &Halos) -> Option<String> {
    let mut printer = Printer {
        tree,
        halos,
        aliases: IndexSet::new(),
        lines: Vec::new(),
        scope: Scope::default(),
        values: 0,
        uses_never: false,
    };
    let (mut arguments, epilogue) = printer.fields()?;
    printer.ops(&tree.ops)?;
    arguments.extend(
        tree.scalars
            .iter()
            .map(|(id, ty)| argument(&format!("s{id}"), ty)),
    );
    arguments.extend(printer.uses_never.then(|| argument(NEVER, Scalar::Bool)));

    let aliases = printer.aliases.iter().enumerate();
    let aliases = aliases.map(|(number, ty)| format!("{} = {ty}", alias(number, ty)));
    let head = format!("func.func @fuzz({}) {{", arguments.join(", "));
    let tail = ["return".to_owned(), "}".to_owned()];
    Some(indent(
        aliases
            .chain([head])
            .chain(printer.lines)
            .chain(epilogue)
            .chain(tail),
    ))
}

fn argument(name: &str, ty: impl std::fmt::Display) -> String {
    format!("%{name}: {ty} {{{NAME_ATTRIBUTE} = \"{name}\"}}")
}

fn alias(number: usize, ty: &str) -> String {
    let letter = if ty.starts_with("!stencil.temp") {
        't'
    } else {
        'f'
    };
    format!("!{letter}{number}")
}

fn indent(lines: impl Iterator<Item = String>) -> String {
    let (mut text, mut depth) = (String::new(), 0);
    for line in lines {
        depth -= usize::from(line.starts_with('}'));
        text += &format!("{}{line}\n", "  ".repeat(depth));
        depth += usize::from(line.ends_with('{'));
    }
    text
}

fn list(values: &[i64]) -> String {
    format!("[{}]", values.iter().format(", "))
}

fn names(values: &[SsaValue]) -> String {
    values.iter().map(|value| &value.name).join(", ")
}

fn types(values: &[SsaValue]) -> String {
    values.iter().map(|value| &value.ty).join(", ")
}

impl Printer<'_> {
    fn fresh(&mut self) -> String {
        self.values += 1;
        format!("%{}", self.values)
    }

    /// Appends an operation that has one result, and returns the result's name.
    fn define(&mut self, operation: String) -> String {
        let name = self.fresh();
        self.lines.push(format!("{name} = {operation}"));
        name
    }

    /// Returns the type alias, such as `!f0`, for a grid of this shape. `kind` is `field` or
    /// `temp`.
    fn ty(&mut self, kind: &str, shape: &Shape, bounds: Option<Bounds>) -> String {
        let Shape {
            axes,
            element,
            data,
        } = shape;
        let size = |axis: usize| match bounds {
            Some(Bounds { lo, hi }) => format!("[{},{}]x", lo[axis], hi[axis]),
            None => "?x".to_owned(),
        };
        let mut ty = format!(
            "!stencil.{kind}<{}{element}",
            axes.iter().map(size).join("")
        );
        if *axes != Axes::leading(axes.rank()) {
            ty += &format!(
                ", axes = {}",
                axes.iter().map(|axis| AXIS_NAMES[axis]).join("")
            );
        }
        if !data.is_empty() {
            ty += &format!(", data = {}", list(data));
        }
        ty.push('>');
        alias(self.aliases.insert_full(ty.clone()).0, &ty)
    }

    fn area(&self, area: Area, axes: Axes) -> String {
        let Bounds { lo, hi } = self.tree.bounds(area);
        format!("<{}, {}>", list(&axes.pick(lo)), list(&axes.pick(hi)))
    }

    /// Prints the definitions of the fields. Returns the function's field arguments, and the
    /// external stores that must end the function.
    fn fields(&mut self) -> Option<(Vec<String>, Vec<String>)> {
        let (mut arguments, mut epilogue) = (Vec::new(), Vec::new());
        for (&id, field) in &self.tree.fields {
            let (name, bounds, shape) = (field_name(id), *self.halos.get(&id)?, &field.shape);
            let ty = self.ty("field", shape, Some(bounds));
            let sizes = shape.axes.pick(bounds.size());
            let memref = format!("memref<{}x{}>", sizes.iter().format("x"), shape.element);
            let (passed, source) = match field.origin {
                Origin::Argument => {
                    arguments.push(argument(&name, ty));
                    continue;
                }
                Origin::Cast => {
                    let open = self.ty("field", shape, None);
                    (Some(open.clone()), format!("cast %{name}_in : {open} ->"))
                }
                Origin::Memref => (
                    Some(memref.clone()),
                    format!("external_load %{name}_in : {memref} ->"),
                ),
                Origin::Allocated => (None, "alloc :".to_owned()),
                Origin::Exported => (Some(memref.clone()), "alloc :".to_owned()),
            };
            arguments.extend(passed.map(|ty| argument(&format!("{name}_in"), ty)));
            self.lines.push(format!("%{name} = stencil.{source} {ty}"));
            if matches!(field.origin, Origin::Memref | Origin::Exported) {
                epilogue.push(format!(
                    "stencil.external_store %{name} to %{name}_in : {ty} to {memref}"
                ));
            }
        }
        Some((arguments, epilogue))
    }

    fn view(&mut self, view: &View) -> Option<SsaValue> {
        let (field, bounds) = (self.tree.fields.get(&view.field)?, self.halos[&view.field]);
        let carried = self
            .scope
            .carried
            .get(&view.field)
            .filter(|_| !view.original);
        let name = carried
            .cloned()
            .unwrap_or(format!("%{}", field_name(view.field)));
        let ty = self.ty("field", &field.shape, Some(bounds));
        let Some(indices) = &view.component else {
            return Some(SsaValue { name, ty });
        };
        let shape = self.tree.shape(&Grid::Field(view.clone()))?;
        let part = self.ty("field", &shape, Some(bounds));
        let name = self.define(format!(
            "stencil.component {name}{} : {ty} -> {part}",
            list(indices)
        ));
        Some(SsaValue { name, ty: part })
    }

    fn temp(&self, id: Id) -> Option<SsaValue> {
        self.scope.temps.get(&id).cloned()
    }

    /// Returns the SSA name and type for a temp that is about to be defined.
    fn declare(&mut self, id: Id) -> Option<SsaValue> {
        let ty = self.ty("temp", &self.tree.temps.get(&id)?.shape, None);
        Some(SsaValue {
            name: format!("%t{id}"),
            ty,
        })
    }

    /// Brings a computed temp into scope for later operations, through a `stencil.buffer` if it is
    /// marked as buffered.
    fn publish(&mut self, id: Id) -> Option<()> {
        let SsaValue { mut name, ty } = self.declare(id)?;
        if self.tree.temps[&id].buffered {
            name = self.define(format!("stencil.buffer {name} : {ty} -> {ty}"));
        }
        self.scope.temps.insert(id, SsaValue { name, ty });
        Some(())
    }

    fn ops(&mut self, ops: &[OuterOp]) -> Option<()> {
        ops.iter().try_for_each(|op| match op {
            OuterOp::Load(temp, view) => self.load(*temp, view),
            OuterOp::Store(temp, view, area) => self.store(*temp, view, *area),
            OuterOp::Apply(apply) => self.apply(apply),
            OuterOp::Sweep(sweep) => self.sweep(sweep),
            OuterOp::Combine(combine) => self.combine(combine),
            OuterOp::Boundary(result, operand, rules) => self.boundary(*result, *operand, *rules),
            OuterOp::Loop(time_loop) => self.time_loop(time_loop),
        })
    }

    fn load(&mut self, id: Id, view: &View) -> Option<()> {
        let (field, temp) = (self.view(view)?, self.declare(id)?);
        self.lines.push(format!(
            "{} = stencil.load {} : {} -> {}",
            temp.name, field.name, field.ty, temp.ty
        ));
        self.scope.temps.insert(id, temp);
        Some(())
    }

    fn store(&mut self, id: Id, view: &View, area: Area) -> Option<()> {
        let (temp, field) = (self.temp(id)?, self.view(view)?);
        let range = self.area(area, self.tree.temps[&id].shape.axes);
        self.lines.push(format!(
            "stencil.store {} to {}({range}) : {} to {}",
            temp.name, field.name, temp.ty, field.ty
        ));
        Some(())
    }

    fn boundary(&mut self, id: Id, operand: Id, rules: [[BoundaryRule; 2]; 3]) -> Option<()> {
        let (operand, result) = (self.temp(operand)?, self.declare(id)?);
        let axes = self.tree.temps[&id].shape.axes;
        let side = |side: usize| {
            axes.iter()
                .map(|axis| rules[axis][side].name())
                .collect_vec()
        };
        self.lines.push(format!(
            "{} = stencil.boundary {} size {} lower {:?} upper {:?} : {} -> {}",
            result.name,
            operand.name,
            list(&axes.pick(self.tree.domain)),
            side(0),
            side(1),
            operand.ty,
            result.ty
        ));
        self.publish(id)
    }

    fn combine(&mut self, Combine { axis, at, results }: &Combine) -> Option<()> {
        let (mut groups, mut outputs): ([Vec<SsaValue>; 4], _) = Default::default();
        let place = |sides: &[Option<Id>; 2]| (sides[0].is_none(), sides[1].is_none());
        for (id, sides) in results.iter().sorted_by_key(|(_, sides)| place(sides)) {
            let first = if sides.contains(&None) { 2 } else { 0 };
            for (group, side) in groups[first..].iter_mut().zip(sides) {
                if let Some(temp) = side {
                    group.push(self.temp(*temp)?);
                }
            }
            Vec::push(&mut outputs, self.declare(*id)?);
        }
        let at = at.resolve(self.tree.domain[*axis]);
        let mut line = format!("{} = stencil.combine {axis} at {at}", names(&outputs));
        for (keyword, group) in ["lower", "upper", "lowerext", "upperext"]
            .into_iter()
            .zip(groups)
        {
            let temps = format!("{} : {}", names(&group), types(&group));
            line += &match (keyword.ends_with("ext"), group.is_empty()) {
                (false, false) => format!(" {keyword} = ({temps})"),
                (false, true) => format!(" {keyword} = ()"),
                (true, false) => format!(" {keyword} = {temps}"),
                (true, true) => String::new(),
            };
        }
        self.lines.push(format!("{line} : {}", types(&outputs)));
        results.iter().try_for_each(|(id, _)| self.publish(*id))
    }

    fn time_loop(&mut self, time_loop: &TimeLoop) -> Option<()> {
        let TimeLoop {
            count,
            carried,
            rotation,
            ops,
        } = time_loop;
        let [zero, count, one] =
            [0, *count, 1].map(|n| self.define(format!("arith.constant {n} : index")));
        let current = |this: &mut Self| -> Option<Vec<SsaValue>> {
            carried
                .iter()
                .map(|&id| this.view(&View::whole(id)))
                .collect()
        };
        let (outer, before) = (self.scope.clone(), current(self)?);
        let head = format!("scf.for {} = {zero} to {count} step {one}", self.fresh());
        let results = carried.iter().map(|_| self.fresh()).collect_vec();
        let mut bindings = Vec::new();
        for (id, field) in carried.iter().zip(&before) {
            let inner = self.fresh();
            bindings.push(format!("{inner} = {}", field.name));
            self.scope.carried.insert(*id, inner);
        }
        self.lines.push(match carried.is_empty() {
            true => format!("{head} {{"),
            false => format!(
                "{} = {head} iter_args({}) -> ({}) {{",
                results.join(", "),
                bindings.join(", "),
                types(&before)
            ),
        });
        self.ops(ops)?;
        if !carried.is_empty() {
            let mut after = current(self)?;
            after.rotate_left(rotation % carried.len());
            self.lines
                .push(format!("scf.yield {} : {}", names(&after), types(&after)));
        }
        self.lines.push("}".to_owned());
        self.scope = outer;
        self.scope
            .carried
            .extend(carried.iter().copied().zip(results));
        Some(())
    }
}
