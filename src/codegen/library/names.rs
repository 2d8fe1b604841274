//! Makes the names of a program safe in C, C++ and Fortran, which ignores the case of letters.

use std::{collections::HashSet, ffi::CString};

use halocline_core::diagnostic::{Diagnostic, Result};
use itertools::iproduct;

use super::fortran::BINDING;

/// The longest name in Fortran.
const MAX_LENGTH: usize = 63;

/// The keywords of C and C++, the macros of C in lower case, and what generated code itself uses.
/// Fortran reserves no words.
const RESERVED: &str = "\
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t \
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr \
    constinit continue decltype default delete do double dynamic_cast else enum explicit export \
    extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq \
    nullptr operator or or_eq private protected public register reinterpret_cast requires restrict \
    return short signed sizeof static static_assert static_cast struct switch template this \
    thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned using \
    virtual void volatile wchar_t while xor xor_eq \
    complex errno i386 imaginary linux math_errhandling noreturn stderr stdin stdout unix \
    int8_t int16_t int32_t int64_t size_t \
    iso_c_binding character huge integer is_contiguous logical present real shape transfer";

/// Types of the system's usual headers, beside those of `stdint.h`.
const TYPES: &str = "\
    clock_t div_t double_t float_t max_align_t mode_t off_t pid_t ptrdiff_t ssize_t va_list wint_t";

/// Libraries and headers of the system, which one of ours would hide from the compiler or linker.
const SYSTEM: &str = "\
    c m dl rt pthread gcc gcc_s gfortran gomp omp mpi quadmath cuda cudart openacc \
    alloca assert ctype dlfcn endian error fcntl features fenv inttypes limits locale malloc math \
    memory sched search setjmp signal stdarg stdatomic stdbool stddef stdint stdio stdlib string \
    strings threads time unistd wchar wctype iso_fortran_env omp_lib";

/// Generated code keeps the names that begin so for itself.
const OWN: &str = "halocline";

/// Hands out the names of one scope.
pub struct Scope(HashSet<String>);

impl Scope {
    /// A scope in which `taken` are in use.
    pub fn beside<'n>(taken: impl IntoIterator<Item = &'n str>) -> Self {
        let names = taken.into_iter().chain(RESERVED.split(' '));
        let names = names.chain(BINDING.split(' '));
        Self(names.map(str::to_lowercase).collect())
    }

    /// A new name that is much like `wanted`. It is in lower case, which keeps it from macros.
    pub fn local(&mut self, wanted: &str) -> String {
        const ROOM_FOR_NUMBER: usize = 8;
        let mut stem = identifier(wanted).to_lowercase();
        if stem.starts_with(OWN) {
            stem.insert_str(0, "x_");
        }
        stem.truncate(MAX_LENGTH - ROOM_FOR_NUMBER);
        let numbered = (2..).map(|number| format!("{stem}_{number}"));
        let mut names = [stem.clone(), format!("{stem}_")]
            .into_iter()
            .chain(numbered);
        let found = names.find(|name| self.0.insert(name.clone()));
        found.expect("there are more numbers than names")
    }

    /// Takes exactly this name, which callers must spell.
    pub fn global(&mut self, name: String) -> Result<String> {
        if name.len() > MAX_LENGTH {
            let message = format!("`{name}` is longer than the {MAX_LENGTH} characters of Fortran");
            return Err(Diagnostic::new(message));
        }
        if is_in_headers(&name) || is_in_c_library(&name) {
            let message = format!("the name `{name}` is taken by the C library");
            return Err(Diagnostic::new(message));
        }
        match self.0.insert(name.to_lowercase()) {
            true => Ok(name),
            false => Err(Diagnostic::new(format!(
                "the name `{name}` is taken, in this or another case of its letters"
            ))),
        }
    }
}

/// Whether it is a type or a macro of `stdint.h`, which our header includes, or one of [`TYPES`].
fn is_in_headers(name: &str) -> bool {
    let sized = iproduct!(["", "_least", "_fast"], [8, 16, 32, 64]);
    let sizes = sized.map(|(kind, bits)| format!("{kind}{bits}"));
    let sizes = sizes.chain(["ptr", "max"].map(str::to_owned));
    let integers = sizes.flat_map(|size| [format!("int{size}"), format!("uint{size}")]);
    let others = ["ptrdiff", "sig_atomic", "size", "wchar", "wint"].map(str::to_owned);
    let is_about = |stem: String| {
        let limits =
            ["C", "MAX", "MIN", "WIDTH"].map(|end| format!("{}_{end}", stem.to_uppercase()));
        name == format!("{stem}_t") || limits.iter().any(|limit| limit == name)
    };
    integers.chain(others).any(is_about) || TYPES.split(' ').any(|ty| ty == name)
}

/// Whether the C library has such a symbol, which ours would replace in the whole program.
fn is_in_c_library(name: &str) -> bool {
    let Ok(symbol) = CString::new(name) else {
        return false;
    };
    // SAFETY: both names are C strings, and the handle is open while it is used.
    unsafe {
        // A search in the maths library goes on in the C library.
        let library = libc::dlopen(c"libm.so.6".as_ptr(), libc::RTLD_LAZY);
        if library.is_null() {
            return false;
        }
        let is_found = !libc::dlsym(library, symbol.as_ptr()).is_null();
        libc::dlclose(library);
        is_found
    }
}

/// `name` with `_` for each odd character, and with a letter first.
pub fn identifier(name: &str) -> String {
    let plain = spelt_plainly(name);
    match plain.starts_with(|first: char| first.is_ascii_alphabetic()) {
        true => plain,
        false => format!("x{plain}"),
    }
}

/// `name` with `_` for each odd character.
pub fn spelt_plainly(name: &str) -> String {
    name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
}

/// Refuses a name that cannot be that of a library's files, its module and its functions' prefix.
pub fn check_library(name: &str) -> Result<()> {
    let lower = name.to_lowercase();
    let mut known = [RESERVED, BINDING, SYSTEM]
        .into_iter()
        .flat_map(|words| words.split(' '));
    let reason = if name != identifier(name) {
        "a name has only letters, digits and `_`, and begins with a letter"
    } else if lower.starts_with(OWN) || known.any(|word| word == lower) {
        "C, Fortran, the system or Halocline has that name"
    } else {
        return Ok(());
    };
    let message = format!("a library cannot be named {name:?}: {reason}");
    Err(Diagnostic::new(message).note("`--name NAME` gives it another"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn locals_differ_from_keywords_and_from_each_other() {
        let mut scope = Scope::beside(["Dycore"]);
        let wanted = [
            "T",
            "t",
            "t_",
            "t",
            "int",
            "dycore",
            "2 é*/",
            "",
            "halocline_run",
        ];
        let names = wanted.map(|name| scope.local(name)).join(" ");
        assert_eq!(names, "t t_ t__ t_2 int_ dycore_ x2____ x x_halocline_run");
        let long = [0, 1].map(|n| scope.local(&format!("{}{n}", "a".repeat(99))));
        assert_eq!(long.map(|name| name.len()), [55, 56]);
    }
}
