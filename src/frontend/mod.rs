//! From a source in any syntax to verified IR.

mod domain;
mod exact;
mod fields;
mod footprints;
pub mod language;
mod limits;
mod names;
mod oec;
mod precision;

use std::path::PathBuf;

use halocline_core::{
    diagnostic::{Diagnostic, Result},
    element::Scalar,
    geometry::Point,
};
use halocline_dialects::{
    ir::Module,
    stencil::{FORMAT_ATTRIBUTE, FORMAT_VERSION},
};
use halocline_passes::pipeline::Level;
use itertools::Itertools;

pub use self::{fields::resize_fields, footprints::footprints};
use crate::{
    Source,
    io::case::{binding::Binding, inputs::Inputs},
};

/// The most points along one axis, so that coordinates fit in 32 bits, halo included.
pub const MAX_EXTENT: i64 = 1 << 30;

/// Which program of a source to read, and for what domain and precision.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The name of the program, if the source holds several.
    pub entry: Option<String>,
    /// The number of points along i, j and k, in place of the source's own.
    pub domain: Option<Point>,
    /// `F32` or `F64`: the type of every float in MLIR, and of `real` in a `.stencil` program.
    pub precision: Option<Scalar>,
    /// The case folder, `.npz` file or NetCDF file to run on. A `.stencil` program fits its domain and
    /// halos to those arrays. A NetCDF file that the program wrote also tells the domain and precision.
    pub inputs: Option<PathBuf>,
    /// How the arrays of those inputs are bound to the fields, where the files leave that open.
    pub binding: Binding,
    /// Whether it will run in fast arithmetic. A run goes on only from one in the same.
    pub(crate) fast_math: bool,
    /// Whether its results will go to a NetCDF file, which has missing values.
    pub(crate) writes_netcdf: bool,
}

impl ReadOptions {
    fn check(&self) -> Result<()> {
        if let Some(other) = self.precision.filter(|precision| !precision.is_float()) {
            return Err(Diagnostic::new(format!("{other} is no precision")));
        }
        let mut sizes = self.domain.iter().flatten();
        if !sizes.all(|size| (1..=MAX_EXTENT).contains(size)) {
            let limit = format!("a domain has 1 to {MAX_EXTENT} points along each axis");
            return Err(Diagnostic::new(limit));
        }
        Ok(())
    }
}

/// A program, and what its source says beyond the IR.
pub struct Entry {
    pub module: Module,
    /// Whether neither the source, the options nor the inputs told all of the domain.
    pub domain_is_default: bool,
    /// The fields that are declared to be outputs, even if some of their points keep their values.
    pub outputs: Vec<String>,
    /// The fields that are declared to change, even if this domain leaves nothing to assign.
    pub results: Vec<String>,
}

/// The one program that is to be compiled.
pub fn entry(source: &Source, options: &ReadOptions) -> Result<Entry> {
    options.check()?;
    if language::recognises(source) {
        return translate(source, options);
    }
    if !options.binding.origins.is_empty() {
        let error = Diagnostic::new("`--origin` is for `.stencil` programs");
        return Err(error.note("in MLIR, the type of each field says where its array lies"));
    }
    let mut module = parse(source)?;
    refuse_lowered(&module, source)?;
    select(&mut module, source, options.entry.as_deref())?;
    names::check(module.functions()[0])?;
    exact::strip_flags(&mut module)?;
    fields::forget_layouts(&mut module)?;
    Ok(Entry {
        module: adapt(module, options)?,
        domain_is_default: false,
        outputs: Vec::new(),
        results: Vec::new(),
    })
}

/// The entries that select each program of a source in turn, unless `options` name one.
pub fn entries(source: &Source, options: &ReadOptions) -> Result<Vec<Option<String>>> {
    let names = match options.entry {
        Some(_) => Vec::new(),
        None if language::recognises(source) => language::programs(source)?,
        None => {
            let module = parse(source)?;
            let functions = module.functions().into_iter();
            functions.map(|each| each.symbol().to_owned()).collect()
        }
    };
    // Reading a source that holds none tells what is wrong with it.
    Ok(match names.is_empty() {
        true => vec![options.entry.clone()],
        false => names.into_iter().map(Some).collect(),
    })
}

/// All that a source holds, unless `options` name an entry.
pub fn whole(source: &Source, options: &ReadOptions) -> Result<Module> {
    options.check()?;
    if language::recognises(source) {
        return Ok(translate(source, options)?.module);
    }
    let mut module = parse(source)?;
    if let Some(entry) = &options.entry {
        select(&mut module, source, Some(entry))?;
    }
    adapt(module, options)
}

fn translate(source: &Source, options: &ReadOptions) -> Result<Entry> {
    let shape = |name: &str, axes, data_rank| match &options.inputs {
        Some(inputs) => {
            Inputs::open(inputs, &options.binding)?.extent(name, axes, data_rank, options.domain)
        }
        None => Ok(None),
    };
    let entry = language::translate(source, options, &shape)?;
    limits::check(&entry.module).map(|()| entry)
}

fn parse(source: &Source) -> Result<Module> {
    if oec::recognises(&source.text) {
        return oec::module(&source.text);
    }
    // A later format may have a syntax that fails here, which would hide the true cause.
    refuse_later_format(&source.text)?;
    Module::parse(&source.text)
}

fn refuse_later_format(text: &str) -> Result<()> {
    let code = text.lines().filter_map(|line| line.split("//").next());
    let stated = code.filter_map(|line| {
        let (_, rest) = line.split_once(FORMAT_ATTRIBUTE)?;
        let value = rest.trim_start_matches(['"', ' ']).strip_prefix('=')?;
        value.split([':', ',', '}']).next().map(str::trim)
    });
    let is_known = |version: &&str| {
        version
            .parse()
            .is_ok_and(|n| (1..=FORMAT_VERSION).contains(&n))
    };
    match stated.into_iter().find(|version| !is_known(version)) {
        None => Ok(()),
        Some(version) => Err(Diagnostic::new(format!(
            "the IR is of format {version}, but this Halocline reads formats up to {FORMAT_VERSION}"
        ))
        .note("use a newer Halocline")),
    }
}

fn refuse_lowered(module: &Module, source: &Source) -> Result<()> {
    let marks = ["scf.parallel", "gpu.module", "llvm.func"];
    let ops = module.root().descendants();
    if Level::of(module) == Level::Stencil || !ops.iter().any(|op| marks.contains(&op.name())) {
        return Ok(());
    }
    let message = format!(
        "{} holds lowered IR, but only the stencil level can be compiled",
        source.name
    );
    Err(Diagnostic::new(message).note("`--emit stencil` prints IR that can be read again"))
}

/// Erases all functions but the entry.
fn select(module: &mut Module, source: &Source, entry: Option<&str>) -> Result<()> {
    let functions = module.functions();
    let names = functions.iter().map(|function| function.symbol());
    let (file, all) = (&source.name, names.clone().join(", "));
    let chosen = match (entry, &functions[..]) {
        (_, []) => Err(Diagnostic::new(format!("{file} holds no function"))),
        (None, [only]) => Ok(only.symbol()),
        (None, _) => Err(
            Diagnostic::new(format!("{file} holds several functions: {all}"))
                .note("pick one with `--entry NAME`"),
        ),
        (Some(entry), _) => {
            let entry = entry.trim_start_matches('@');
            let missing = format!("{file} holds no function `{entry}`, only {all}");
            let found = names.into_iter().find(|&name| name == entry);
            found.ok_or_else(|| Diagnostic::new(missing))
        }
    }?
    .to_owned();
    module.edit(|root, rewriter| {
        let functions = halocline_dialects::ir::Function::all_in(root);
        let (entry, others): (Vec<_>, _) =
            functions.into_iter().partition(|f| f.symbol() == chosen);
        if let Some(call) = entry[0].descendants().iter().find(|op| op.is("func.call")) {
            return Err(call.error("a program may not call functions"));
        }
        others.into_iter().for_each(|other| rewriter.erase(*other));
        Ok(())
    })
}

fn adapt(mut module: Module, options: &ReadOptions) -> Result<Module> {
    limits::check(&module)?;
    exact::use_own_routines(&mut module)?;
    if let Some(float) = options.precision {
        precision::convert(&mut module, float)?;
    }
    if let Some(domain) = options.domain {
        domain::retarget(&mut module, domain)?;
    }
    module.verify()?;
    Ok(module)
}
