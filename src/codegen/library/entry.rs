//! The functions that a library exports, in LLVM IR. Each hands its arguments to the runtime.

use halocline_core::{element::Scalar, signature::Parameter};
use itertools::Itertools;

use super::{
    Library,
    interface::Interface,
    table::{runtime_symbol, table_symbol},
};

/// The LLVM IR of a stencil's C entry point, and of the array check that its Fortran wrapper calls.
/// It must be compiled in the same module as the stencil's table.
pub fn stencil(interface: &Interface) -> String {
    let (run, check) = (runtime_symbol("run"), runtime_symbol("check_array"));
    let (function, table) = (&interface.function, table_symbol(interface));
    let (mut parameters, packing) = packed(interface);
    parameters.extend(interface.stream.is_some().then(|| "ptr %stream".to_owned()));
    let stream = interface.stream.as_ref().map_or("null", |_| "%stream");
    let (parameters, check_function) = (parameters.join(", "), interface.check_function());
    format!(
        "declare hidden i32 {run}(ptr, ptr, ptr)
        define i32 @{function}({parameters}) uwtable {{
            {packing}
            %status = call i32 {run}(ptr {table}, ptr %words, ptr {stream})
            ret i32 %status
        }}
        declare hidden i32 {check}(ptr, i32, ptr, i1 zeroext)
        define i32 @{check_function}(i32 %position, ptr %shape, i8 %flag) uwtable {{
            %is_dense = icmp ne i8 %flag, 0
            %status = call i32 {check}(ptr {table}, i32 %position, ptr %shape, i1 zeroext %is_dense)
            ret i32 %status
        }}"
    )
}

/// The LLVM IR of the `_mlir_ciface_` entry point, for callers written for the Open Earth Compiler.
/// Its name has no library prefix, so it is weak and gets its own object file: two libraries that
/// hold the same stencil then do not clash.
pub fn memrefs(interface: &Interface) -> String {
    let (run, table) = (runtime_symbol("run_memrefs"), table_symbol(interface));
    let (parameters, packing) = packed(interface);
    let (function, parameters) = (&interface.memref_function, parameters.join(", "));
    format!(
        "{table} = external hidden constant i8
        declare hidden i32 {run}(ptr, ptr)
        define weak i32 @{function}({parameters}) uwtable {{
            {packing}
            %status = call i32 {run}(ptr {table}, ptr %words)
            ret i32 %status
        }}"
    )
}

/// The LLVM IR of the library-wide functions, `NAME_error` and `NAME_release`.
pub fn library(library: &Library) -> String {
    let (last_error, release) = (runtime_symbol("last_error"), runtime_symbol("release"));
    let tables = library.interfaces().map(table_symbol).collect_vec();
    let (name, count) = (&library.name, tables.len());
    let declare = |table| format!("{table} = external hidden constant i8\n");
    let declarations = tables.iter().map(declare).join("");
    let list = tables.iter().map(|table| format!("ptr {table}")).join(", ");
    format!(
        "{declarations}
        @0 = private constant [{count} x ptr] [{list}]
        declare hidden ptr {last_error}()
        define ptr @{name}_error() uwtable {{
            %message = call ptr {last_error}()
            ret ptr %message
        }}
        declare hidden i32 {release}(ptr, i64)
        define i32 @{name}_release() uwtable {{
            %status = call i32 {release}(ptr @0, i64 {count})
            ret i32 %status
        }}"
    )
}

/// The LLVM parameter declarations of an entry point, and the IR that stores each argument in the
/// low bytes of one element of the array `%words`.
fn packed(interface: &Interface) -> (Vec<String>, String) {
    let parameters = &interface.signature.parameters;
    let mut code = format!("%words = alloca i64, i32 {}\n", parameters.len());
    let mut declared = Vec::new();
    for (n, parameter) in parameters.iter().enumerate() {
        declared.push(format!("{} %value{n}", passed_as(parameter)));
        code += &format!("%word{n} = getelementptr i64, ptr %words, i32 {n}\n");
        code += &format!("store i64 0, ptr %word{n}\n");
        code += &match parameter.field.is_none() && parameter.element == Scalar::Bool {
            // Normalise booleans to 0 or 1: Fortran compilers differ on the bits of `.true.`.
            true => {
                format!("%truth{n} = icmp ne i8 %value{n}, 0\nstore i1 %truth{n}, ptr %word{n}\n")
            }
            false => format!("store {}, ptr %word{n}\n", declared[n]),
        };
    }
    (declared, code)
}

fn passed_as(parameter: &Parameter) -> String {
    match parameter.element {
        _ if parameter.field.is_some() => "ptr".to_owned(),
        Scalar::F32 => "float".to_owned(),
        Scalar::F64 => "double".to_owned(),
        integer => format!("i{}", 8 * integer.bytes()),
    }
}
