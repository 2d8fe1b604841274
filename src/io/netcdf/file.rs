//! The safe face of the library: an open file.

use std::{
    ffi::{CStr, CString, c_char, c_int},
    mem,
    ops::Range,
    os::unix::ffi::OsStringExt,
    path::Path,
    ptr::null_mut,
};

use halocline_core::{
    array::Array,
    diagnostic::{Diagnostic, Result},
    element::Scalar,
};
use indexmap::IndexMap;
use itertools::Itertools;

use super::{
    classic,
    library::call,
    schema::{Attributes, Dimension, Schema, Type, Variable},
};
use crate::io::case::{
    window,
    window::{PIECE, Window},
};

/// The variable that stands for the file in calls on attributes.
const GLOBAL: c_int = -1;
const WRITE: c_int = 0x1;
const NO_FILL: c_int = 0x100;
const CHUNKED: c_int = 0;

/// `NC_MAX_NAME` and a NUL.
const NAME_BYTES: usize = 257;

/// The library's buffer for a classic file. Its own choice is a page or two.
const BUFFER_BYTES: usize = 128 << 10;

/// The formats that we write, with their flags.
#[derive(Clone, Copy)]
pub enum Format {
    /// CDF-2, which every program reads.
    Offset64 = 0x200,
    /// CDF-5, which adds larger variables, and unsigned and 64-bit integers.
    Data64 = 0x20,
    Netcdf4 = 0x1000,
}

pub struct File {
    id: c_int,
    /// How its errors begin.
    context: String,
    pub schema: Schema,
    /// For each variable, the id of its group and its own.
    ids: Vec<[c_int; 2]>,
    /// The dimensions whose indices count from their ends, in all reads and writes.
    pub reversed: Vec<String>,
}

/// A group of a file, or its root.
struct Group<'f> {
    id: c_int,
    context: &'f str,
    /// What the names of its contents start with.
    prefix: String,
}

/// What the groups of a file have been found to hold.
#[derive(Default)]
struct Inventory {
    schema: Schema,
    ids: Vec<[c_int; 2]>,
    /// The name for each id.
    dimensions: IndexMap<c_int, String>,
}

/// Calls a function of the library on a file. Each use says why its pointers are sound.
macro_rules! on {
    ($file:expr, $function:ident($($argument:expr),*)) => {
        call(&$file.context, |library| (library.$function)($file.id, $($argument),*))
    };
}

impl File {
    pub fn open(path: &Path) -> Result<Self> {
        classic::check(path)?;
        let context = format!("cannot read {}", path.display());
        Self::open_as(path, 0, context).map_err(|error| {
            match error.message.ends_with("HDF error") {
                true => error
                    .note("it may be cut short, damaged, or open for writing in another program"),
                false => error,
            }
        })
    }

    /// Opens a file to add records to it.
    pub fn extend(path: &Path) -> Result<Self> {
        let file = Self::open_as(path, WRITE, format!("cannot write {}", path.display()))?;
        file.skip_filling().map(|()| file)
    }

    /// Makes a file at `draft`, which errors call `shown`.
    pub fn create(draft: &Path, shown: &Path, format: Format, schema: &Schema) -> Result<Self> {
        let context = format!("cannot write {}", shown.display());
        let (path, mut id, mut buffer) = (local(draft, &context)?, 0, BUFFER_BYTES);
        // SAFETY: the path is a C string, and the others point to one value each.
        call(&context, |library| unsafe {
            (library.nc__create)(path.as_ptr(), format as c_int, 0, &mut buffer, &mut id)
        })?;
        let mut file = Self {
            id,
            context,
            schema: Schema::default(),
            ids: Vec::new(),
            reversed: Vec::new(),
        };
        file.skip_filling()?;
        file.define(schema)?;
        file.inquire().map(|()| file)
    }

    /// The values of a box of a variable of numbers or characters, as an array of bytes.
    pub fn read(&self, name: &str, slab: &Window) -> Result<Array> {
        let ([group, id], start, count, length) = self.address(name, slab);
        let mut values = Array::zeros(Scalar::I8, &[length])?;
        let context = format!("{}, at `{name}`", self.context);
        // SAFETY: there is a start and a count for each dimension, and room for all that they span.
        call(&context, |library| unsafe {
            let values = values.bytes_mut().as_mut_ptr().cast();
            (library.nc_get_vara)(group, id, start.as_ptr(), count.as_ptr(), values)
        })?;
        self.reverse(name, &count, values.bytes_mut());
        Ok(values)
    }

    /// Writes a box of a variable in the root group.
    pub fn write(&self, name: &str, slab: &Window, bytes: &[u8]) -> Result<()> {
        let ([_, id], start, count, length) = self.address(name, slab);
        assert_eq!(bytes.len(), length);
        // Words, so that every type is aligned.
        let mut words: Vec<u64> = bytemuck::pod_collect_to_vec(bytes);
        self.reverse(
            name,
            &count,
            &mut bytemuck::cast_slice_mut(&mut words)[..length],
        );
        // SAFETY: there is a start and a count for each dimension, and a value for all that they span.
        unsafe {
            on!(
                self,
                nc_put_vara(id, start.as_ptr(), count.as_ptr(), words.as_ptr().cast())
            )
        }
    }

    /// Cuts a box of a variable into pieces to read. Each chunk lies in one, and so is inflated only once.
    pub fn pieces(&self, name: &str, slab: &Window) -> Result<Vec<Window>> {
        let ([group, id], ..) = self.address(name, slab);
        let (mut storage, mut chunk) = (0, vec![1; slab.len()]);
        // SAFETY: it writes one integer, and at most one size for each dimension.
        call(&self.context, |library| unsafe {
            (library.nc_inq_var_chunking)(group, id, &mut storage, chunk.as_mut_ptr())
        })?;
        if storage != CHUNKED || chunk.contains(&0) {
            chunk.fill(1);
        }
        let pieces = window::blocks(&self.mirrored(name, slab), &chunk, PIECE);
        Ok(pieces
            .iter()
            .map(|piece| self.mirrored(name, piece))
            .collect())
    }

    /// Makes what has been written count, even if the process is killed.
    pub fn commit(&self) -> Result<()> {
        // SAFETY: the file is open.
        unsafe { on!(self, nc_sync()) }
    }

    fn open_as(path: &Path, mode: c_int, context: String) -> Result<Self> {
        let (path, mut id, mut buffer) = (local(path, &context)?, 0, BUFFER_BYTES);
        // SAFETY: the path is a C string, and the others point to one value each.
        call(&context, |library| unsafe {
            (library.nc__open)(path.as_ptr(), mode, &mut buffer, &mut id)
        })?;
        let mut file = Self {
            id,
            context,
            schema: Schema::default(),
            ids: Vec::new(),
            reversed: Vec::new(),
        };
        file.inquire().map(|()| file)
    }

    /// We write every element, so it need not be written twice.
    fn skip_filling(&self) -> Result<()> {
        // SAFETY: it writes one integer.
        unsafe { on!(self, nc_set_fill(NO_FILL, &mut 0)) }
    }

    /// A variable's ids, and the start, the count and the bytes of a box of it.
    fn address(&self, name: &str, slab: &Window) -> ([c_int; 2], Vec<usize>, Vec<usize>, usize) {
        let (number, _, variable) = self
            .schema
            .variables
            .get_full(name)
            .expect("it is declared");
        assert_eq!(slab.len(), variable.dimensions.len());
        let width = variable.ty.bytes().expect("it holds no pointers");
        let start = self
            .mirrored(name, slab)
            .iter()
            .map(|range| range.start)
            .collect();
        (
            self.ids[number],
            start,
            window::sizes(slab),
            window::count(slab) * width,
        )
    }

    /// A box of a variable, counted from the other end of each reversed dimension.
    fn mirrored(&self, name: &str, slab: &Window) -> Window {
        let mirror = |(dimension, range): (&String, &Range<usize>)| {
            let size = self.schema.dimensions[dimension].size;
            match self.reversed.contains(dimension) {
                true => size - range.end..size - range.start,
                false => range.clone(),
            }
        };
        self.schema.variables[name]
            .dimensions
            .iter()
            .zip(slab)
            .map(mirror)
            .collect()
    }

    /// Turns the values of a box of these sizes around, along each reversed dimension.
    fn reverse(&self, name: &str, sizes: &[usize], bytes: &mut [u8]) {
        let Variable { ty, dimensions, .. } = &self.schema.variables[name];
        for position in dimensions
            .iter()
            .positions(|each| self.reversed.contains(each))
        {
            window::reverse(
                bytes,
                sizes,
                position,
                ty.bytes().expect("it holds no pointers"),
            );
        }
    }

    fn inquire(&mut self) -> Result<()> {
        let root = Group {
            id: self.id,
            context: &self.context,
            prefix: String::new(),
        };
        let mut found = Inventory::default();
        found.schema.attributes = root.attributes(GLOBAL)?;
        root.inquire(&mut found)?;
        (self.schema, self.ids) = (found.schema, found.ids);
        Ok(())
    }

    /// In a new file, ids count from 0 in the order of definition.
    fn define(&self, schema: &Schema) -> Result<()> {
        let at = |name: &str| {
            let place = format!("at the name `{name}`");
            move |error: Diagnostic| error.note(place)
        };
        for (name, dimension) in &schema.dimensions {
            let (text, size) = (
                c_string(name),
                if dimension.is_unlimited {
                    0
                } else {
                    dimension.size
                },
            );
            // SAFETY: the name is a C string, and it writes one id.
            unsafe { on!(self, nc_def_dim(text.as_ptr(), size, &mut 0)) }.map_err(at(name))?;
        }
        for (name, variable) in &schema.variables {
            let positions = variable
                .dimensions
                .iter()
                .filter_map(|name| schema.dimensions.get_index_of(name));
            let ids = positions.map(|position| position as c_int).collect_vec();
            let (text, rank, mut id) = (c_string(name), ids.len() as c_int, 0);
            // SAFETY: the name is a C string, there are `rank` ids, and it writes one.
            unsafe {
                on!(
                    self,
                    nc_def_var(text.as_ptr(), variable.ty.0, rank, ids.as_ptr(), &mut id)
                )
            }
            .and_then(|()| self.annotate(id, &variable.attributes))
            .map_err(at(name))?;
        }
        self.annotate(GLOBAL, &schema.attributes)?;
        // SAFETY: the file is open.
        unsafe { on!(self, nc_enddef()) }
    }

    fn annotate(&self, variable: c_int, attributes: &Attributes) -> Result<()> {
        for (name, values) in &attributes.0 {
            let length = values.bytes.len() / values.ty.bytes().expect("it holds no pointers");
            let (name, words) = (
                c_string(name),
                bytemuck::pod_collect_to_vec::<u8, u64>(&values.bytes),
            );
            // SAFETY: the name is a C string, and there are `length` values of this type.
            unsafe {
                on!(
                    self,
                    nc_put_att(
                        variable,
                        name.as_ptr(),
                        values.ty.0,
                        length,
                        words.as_ptr().cast()
                    )
                )
            }?;
        }
        Ok(())
    }

    /// Leaves it without closing, which would make a half-written record count.
    pub fn abandon(self) {
        mem::forget(self);
    }
}

impl Group<'_> {
    /// Lists its contents, and then those of the groups in it, which may use its dimensions.
    fn inquire(&self, found: &mut Inventory) -> Result<()> {
        let path = |name: CString| self.prefix.clone() + &lossy(&name);
        let damaged = || Diagnostic::new(format!("{}: its header is damaged", self.context));
        // SAFETY: each writes a count and, unless the pointer is null, that many ids.
        let (all, unlimited, groups) = unsafe {
            (
                ids(|count, ids| on!(self, nc_inq_dimids(count, ids, 0)))?,
                ids(|count, ids| on!(self, nc_inq_unlimdims(count, ids)))?,
                ids(|count, ids| on!(self, nc_inq_grps(count, ids)))?,
            )
        };
        for id in all {
            let (mut size, is_unlimited) = (0, unlimited.contains(&id));
            // SAFETY: it writes a name and one size.
            let name = path(name(|name| unsafe {
                on!(self, nc_inq_dim(id, name, &mut size))
            })?);
            found
                .schema
                .dimensions
                .insert(name.clone(), Dimension { size, is_unlimited });
            found.dimensions.insert(id, name);
        }
        let mut count = 0;
        // SAFETY: it writes one integer.
        unsafe { on!(self, nc_inq_nvars(&mut count)) }?;
        for id in 0..count {
            let (mut ty, none) = (0, null_mut());
            // SAFETY: it writes a name and one type; then a count and perhaps that many ids.
            let (name, own) = unsafe {
                (
                    name(|name| on!(self, nc_inq_var(id, name, &mut ty, none, none, none)))?,
                    ids(|count, ids| {
                        on!(self, nc_inq_var(id, null_mut(), none, count, ids, none))
                    })?,
                )
            };
            let dimensions: Option<_> = own
                .iter()
                .map(|id| found.dimensions.get(id).cloned())
                .collect();
            let variable = Variable {
                ty: Type(ty),
                dimensions: dimensions.ok_or_else(damaged)?,
                attributes: self.attributes(id)?,
            };
            found.schema.variables.insert(path(name), variable);
            found.ids.push([self.id, id]);
        }
        // With a name twice, a position would lead to another's id.
        let Schema {
            dimensions,
            variables,
            ..
        } = &found.schema;
        if (dimensions.len(), variables.len()) != (found.dimensions.len(), found.ids.len()) {
            return Err(damaged());
        }
        for id in groups {
            let mut group = Group {
                id,
                context: self.context,
                prefix: String::new(),
            };
            // SAFETY: it writes a name.
            let name = path(name(|name| unsafe { on!(group, nc_inq_grpname(name)) })?);
            group.prefix = format!("{name}/");
            found.schema.groups.push(name);
            group.inquire(found)?;
        }
        Ok(())
    }

    /// Strings become text. Attributes of a user's own types are left out.
    fn attributes(&self, variable: c_int) -> Result<Attributes> {
        let (mut attributes, mut count) = (Attributes::default(), 0);
        // SAFETY: it writes one integer.
        unsafe { on!(self, nc_inq_varnatts(variable, &mut count)) }?;
        for number in 0..count {
            // SAFETY: it writes a name.
            let name = name(|name| unsafe { on!(self, nc_inq_attname(variable, number, name)) })?;
            let (mut ty, mut length) = (Type(0), 0);
            // SAFETY: the name is a C string, and the others point to one value each.
            unsafe {
                on!(
                    self,
                    nc_inq_att(variable, name.as_ptr(), &mut ty.0, &mut length)
                )
            }?;
            if let Some(width) = ty.bytes() {
                let mut words = vec![0u64; (length * width).div_ceil(8)];
                // SAFETY: there is room for all its values.
                unsafe {
                    on!(
                        self,
                        nc_get_att(variable, name.as_ptr(), words.as_mut_ptr().cast())
                    )
                }?;
                attributes.set(
                    &lossy(&name),
                    ty,
                    &bytemuck::cast_slice(&words)[..length * width],
                );
            } else if ty == Type::STRING {
                attributes.set_text(&lossy(&name), &self.strings(variable, &name, length)?);
            }
        }
        Ok(attributes)
    }

    /// An attribute of `length` strings, joined.
    fn strings(&self, variable: c_int, name: &CStr, length: usize) -> Result<String> {
        let mut strings = vec![null_mut::<c_char>(); length];
        // SAFETY: there is room for all pointers. Each is null or a C string, until it is freed.
        unsafe {
            on!(
                self,
                nc_get_att(variable, name.as_ptr(), strings.as_mut_ptr().cast())
            )?;
            let present = strings.iter().filter(|string| !string.is_null());
            let text = present
                .map(|&string| lossy(CStr::from_ptr(string)))
                .join(" ");
            call(self.context, |library| {
                (library.nc_free_string)(length, strings.as_mut_ptr())
            })?;
            Ok(text)
        }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the file is open, and is not used again. Whoever wrote to it has committed.
        let _ = unsafe { on!(self, nc_close()) };
    }
}

/// An absolute path, which the library cannot take for the address of a server.
fn local(path: &Path, context: &str) -> Result<CString> {
    let path = std::path::absolute(path).and_then(|path| {
        let plain: std::path::PathBuf = path.components().collect();
        Ok(CString::new(plain.into_os_string().into_vec())?)
    });
    path.map_err(|why| Diagnostic::new(format!("{context}: {why}")))
}

/// Asks first for the number of some ids, and then for them.
fn ids(ask: impl Fn(*mut c_int, *mut c_int) -> Result<()>) -> Result<Vec<c_int>> {
    let mut count = 0;
    ask(&mut count, null_mut())?;
    let mut ids = vec![0; count as usize];
    ask(&mut count, ids.as_mut_ptr()).map(|()| ids)
}

fn name(ask: impl FnOnce(*mut c_char) -> Result<()>) -> Result<CString> {
    let mut bytes = [0u8; NAME_BYTES];
    ask(bytes.as_mut_ptr().cast())?;
    Ok(CStr::from_bytes_until_nul(&bytes)
        .unwrap_or_default()
        .to_owned())
}

fn lossy(text: &CStr) -> String {
    text.to_string_lossy().into_owned()
}

/// A name with a NUL becomes empty, which the library refuses.
fn c_string(name: &str) -> CString {
    CString::new(name).unwrap_or_default()
}
