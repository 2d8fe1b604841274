//! Generates the stencil dialect's C++ from its ODS file and compiles it. Also generates the Rust
//! constants for the schedule's attributes.

use std::{env, error::Error, fs, path::PathBuf, process::Command};

use tblgen::{TableGenParser, record::Record};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() {
    println!("cargo::rerun-if-changed=ods");
    println!("cargo::rerun-if-env-changed=MLIR_SYS_220_PREFIX");
    let llvm = llvm_prefix();
    let headers = llvm.join("include");
    let generated = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));

    let schedule = schedule().expect("ods/Schedule.td is malformed");
    fs::write(generated.join("schedule.rs"), schedule).expect("cargo makes OUT_DIR");

    for entity in ["dialect", "attrdef", "typedef", "op"] {
        for part in ["decls", "defs"] {
            let status = Command::new(llvm.join("bin/mlir-tblgen"))
                .args([
                    &format!("--gen-{entity}-{part}"),
                    "ods/Stencil.td",
                    "-Iods",
                    "-I",
                ])
                .arg(&headers)
                .arg("-o")
                .arg(generated.join(format!("{entity}-{part}.inc")))
                .status()
                .expect("mlir-tblgen of LLVM 22 is missing; scripts/setup installs it");
            assert!(status.success(), "mlir-tblgen refused ods/Stencil.td");
        }
    }
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .flag("-fno-exceptions")
        .define("NDEBUG", None)
        .opt_level(1)
        .warnings(false)
        .includes([headers, generated])
        .file("ods/Stencil.cpp")
        .compile("halocline_stencil");
}

/// Generates the Rust for `ods/Schedule.td`: a constant for each attribute, and lists of all of
/// them.
fn schedule() -> Result<String> {
    let records = TableGenParser::new()
        .add_source_file("ods/Schedule.td")
        .parse()?;
    let mut attributes: Vec<Record> = records.all_derived_definitions("ScheduleAttr").collect();
    attributes.sort_by_key(|attribute| attribute.id());
    let (mut code, mut keys, mut others) = (String::new(), String::new(), String::new());
    for attribute in attributes {
        let (name, values) = (attribute.name()?, attribute.def_value("values")?);
        let (scope, help) = (
            attribute.str_value("scope")?,
            attribute.str_value("summary")?,
        );
        let (ty, full_name) = (
            values.str_value("rustType")?,
            format!("stencil.{}", name.to_lowercase()),
        );
        if values.subclass_of("Words") {
            code += &format!("words! {{ {name}, {ty}: {} }}\n", variants(values)?);
        }
        code += &format!(
            "#[doc = {doc:?}]
            pub const {name}: Typed<{ty}> = Typed::new(Key {{
                attribute: {full_name:?}, values: Values::{values}, scope: Scope::{scope}, help: {help:?},
            }});\n",
            doc = format!("`{full_name}`: {help}."),
            values = accepted_values(values)?,
        );
        let list = if attribute.subclass_of("ScheduleKey") {
            &mut keys
        } else {
            &mut others
        };
        *list += &format!("{name}.key, ");
    }
    Ok(format!(
        "{code}
        /// Every key of a schedule file, which is also a pin of the language.
        pub const KEYS: &[Key] = &[{keys}];
        const WRITTEN_BY_PASSES: &[Key] = &[{others}];"
    ))
}

/// The source text of the `schedule::Values` variant for a TableGen record of class `Values`.
fn accepted_values(values: Record) -> Result<String> {
    let number = |field| values.int_value(field);
    Ok(if values.subclass_of("Words") {
        format!("OneOf({}::WORDS)", values.str_value("rustType")?)
    } else if values.subclass_of("Numbers") {
        let (count, least, most) = (number("count")?, number("least")?, number("most")?);
        format!("Numbers {{ count: {count}, least: {least}, most: {most} }}")
    } else if values.subclass_of("PowerOfTwo") {
        format!("PowerOfTwo({})", number("most")?)
    } else {
        values.name()?.to_owned()
    })
}

/// The enum variants for a TableGen record of class `Words`, in the syntax of the `words!` macro.
fn variants(words: Record) -> Result<String> {
    let variant = |record: Record| {
        let (word, doc) = (record.str_value("word")?, record.str_value("summary")?);
        let name = word[..1].to_uppercase() + &word[1..];
        Ok(format!("{name} = {word:?} {doc:?},"))
    };
    words
        .list_of_defs_value("words")?
        .into_iter()
        .map(variant)
        .collect()
}

/// The prefix of the LLVM that `mlir-sys` links: `MLIR_SYS_220_PREFIX`, or else what the
/// `llvm-config` on the path reports.
fn llvm_prefix() -> PathBuf {
    env::var_os("MLIR_SYS_220_PREFIX").map_or_else(
        || {
            let output = Command::new("llvm-config").arg("--prefix").output();
            let output = output.expect("set MLIR_SYS_220_PREFIX to the folder of LLVM 22");
            String::from_utf8_lossy(&output.stdout).trim().into()
        },
        PathBuf::from,
    )
}
