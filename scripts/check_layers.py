"""Checks that the code is layered.

No crate's top-level modules may import each other in a cycle, and the crates in `WITHOUT_MLIR` may
depend on neither MLIR nor LLVM. Tests are left out, since they may call layers above the code that
they test.
"""

import graphlib
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
CRATES = ["core", "runtime", "dialects", "passes", ".", "capi", "python"]
WITHOUT_MLIR = ["halocline-core", "halocline-runtime"]
MLIR_CRATES = re.compile(r"^(melior|mlir-sys|inkwell|llvm-sys|halocline-dialects)\b", re.MULTILINE)

# Matches comments and string literals, which are blanked because they may look like imports.
NOT_CODE = re.compile(r'//[^\n]*|\'"\'|\'\\"\'|r(#*)".*?"\1|"(?:\\.|[^"\\])*"', re.DOTALL)
TEST_MODULE = re.compile(r"#\[cfg\(test\)\]\s*mod (\w+)\s*([;{])")
USE = re.compile(r"\buse\s+([^;]+);")
INLINE_PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")

RustPath = tuple[str, ...]


def leaves(tree: str, prefix: RustPath = ()) -> Iterator[RustPath]:
    """The paths that a `use` tree names: `a::{b, c::d}` gives `a::b` and `a::c::d`."""
    head, brace, rest = tree.partition("{")
    path = prefix + tuple(filter(None, map(str.strip, head.split("::"))))
    if not brace:
        yield path
        return
    depth, start = 0, 0
    for position, letter in enumerate(rest):
        depth += (letter == "{") - (letter == "}")
        if depth < 0 or (depth == 0 and letter == ","):
            if rest[start:position].strip():
                yield from leaves(rest[start:position], path)
            start = position + 1


def code(file: Path) -> str:
    return NOT_CODE.sub(" ", file.read_text())


def modules(source: Path) -> Iterator[tuple[RustPath, str]]:
    """Yields the path and the code of each module of a crate, except `#[cfg(test)]` modules."""
    found = {
        tuple(
            part for part in file.relative_to(source).with_suffix("").parts if part != "mod"
        ): text
        for file in source.rglob("*.rs")
        for text in [code(file)]
    }
    tests = [
        (*path, test[1]) for path, text in found.items() for test in TEST_MODULE.finditer(text)
    ]
    for path, text in found.items():
        if not any(path[: len(test)] == test for test in tests):
            inline = [test.start() for test in TEST_MODULE.finditer(text) if test[2] == "{"]
            yield path, text[: min(inline, default=len(text))]


def absolute(path: RustPath, module: RustPath) -> RustPath:
    """Resolves `path`, as written in `module`, to a path from the root of the crate.

    The result is empty unless `path` starts with `crate` or `super`.
    """
    if path[0] == "crate":
        return path[1:]
    ups = next((n for n, part in enumerate(path) if part != "super"), len(path))
    return module[: len(module) - ups] + path[ups:] if ups else ()


def imports(source: Path) -> dict[str, set[str]]:
    """For each top-level module of a crate, the others that it uses."""
    # Follow re-exports: `crate::Program` counts as an import of the module that defines it.
    homes = {
        leaf[-1].split()[-1]: leaf[leaf[0] in ("self", "crate")]
        for tree in USE.findall(code(source / "lib.rs"))
        for leaf in leaves(tree)
    }
    tops = {path.stem for path in source.iterdir()} - {"lib", "main"}
    graph: dict[str, set[str]] = {top: set() for top in tops}
    for module, text in modules(source):
        written = [leaf for tree in USE.findall(text) for leaf in leaves(tree)]
        written += [tuple(path.split("::")) for path in INLINE_PATH.findall(text)]
        for path in filter(None, (absolute(path, module) for path in written)):
            used = path[0] if path[0] in tops else homes.get(path[0].split()[0])
            if module[0] in tops and used in tops - {module[0]}:
                graph[module[0]].add(used)
    return graph


def faults() -> Iterator[str]:
    for crate in CRATES:
        try:
            graphlib.TopologicalSorter(imports(ROOT / crate / "src")).prepare()
        except graphlib.CycleError as cycle:
            yield f"{crate}/src: {' imports '.join(reversed(cycle.args[1]))}"
    for package in WITHOUT_MLIR:
        command = ["cargo", "tree", "--locked", "--prefix", "none", "-p", package]
        tree = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True)
        for name in set(MLIR_CRATES.findall(tree.stdout)):
            yield f"{package} depends on {name}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
