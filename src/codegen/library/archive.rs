//! The object files of a library, in one archive.

use std::{borrow::Cow, io::Cursor};

use ar_archive_writer::{
    ArchiveKind, DEFAULT_OBJECT_READER, NewArchiveMember, write_archive_to_stream,
};
use halocline_core::{
    diagnostic::{Diagnostic, Result},
    plan::Code,
};
use itertools::Itertools;

use super::{Architecture, Library, entry, table};
use crate::codegen::emit;

type Member<'a> = (String, Cow<'a, [u8]>);

/// One file of `runtime/`, as `build.rs` has compiled it.
macro_rules! runtime {
    ($name:literal) => {
        (
            concat!("halocline.", $name, ".o").to_owned(),
            Cow::from(&include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".o"))[..]),
        )
    };
}

pub fn bytes(library: &Library) -> Result<Vec<u8>> {
    let members = members(library)?.into_iter();
    let members = members
        .map(|(name, object)| NewArchiveMember::new(object, &DEFAULT_OBJECT_READER, name))
        .collect_vec();
    let mut archive = Cursor::new(Vec::new());
    write_archive_to_stream(&mut archive, &members, ArchiveKind::Gnu, false, None)
        .map_err(|why| Diagnostic::new(format!("cannot make the archive: {why}")))?;
    Ok(archive.into_inner())
}

fn members(library: &Library) -> Result<Vec<Member<'_>>> {
    let compiled = |stem: &str, ir: String| {
        emit::portable_object(&ir).map(|object| (format!("{stem}.o"), object.into()))
    };
    let mut members = vec![compiled(&library.name, entry::library(library))?];
    for (interface, variants) in &library.stencils {
        let function = &interface.function;
        let table = table::text(interface, variants, library.architecture);
        members.push(compiled(function, table + &entry::stencil(interface))?);
        members.push(compiled(
            &format!("{function}.memrefs"),
            entry::memrefs(interface),
        )?);
        for variant in variants {
            if let Code::Object(object) = &variant.plan.code {
                members.push((format!("{function}.kernels.o"), object.into()));
            }
        }
    }
    members.push(runtime!("call"));
    match library.architecture {
        Architecture::Cpu(_) => {
            members.extend([runtime!("cpu"), runtime!("helpers"), runtime!("stack")])
        }
        Architecture::Cuda(_) => members.push(runtime!("cuda")),
    }
    Ok(members)
}
