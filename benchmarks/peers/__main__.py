"""Times Halocline beside other ways to run the same stencils, and checks every result."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
from pathlib import Path

import cpu
import gpu
import host
from dataflow import compulsory_elements
from program import Vec, read


def domain(text: str) -> Vec:
    sizes = tuple(map(int, text.split("x")))
    if len(sizes) != 3 or min(sizes) < 1:
        raise ValueError(text)
    return sizes


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def absolute(text: str) -> Path:
    return Path(text).absolute()


def program(text: str) -> Path:
    """Parses a program argument, and checks that the peers support it before anything is built."""
    try:
        compulsory_elements(read(Path(text)))
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"{text}: {error}") from error
    except (LookupError, TypeError, StopIteration) as error:
        raise argparse.ArgumentTypeError(f"{text} is malformed: {error!r}") from error
    return absolute(text)


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="peers", description=__doc__)
    modes, cores = parser.add_subparsers(required=True), len(os.sched_getaffinity(0))
    on_gpu = modes.add_parser("gpu", help="beside JAX, torch.compile, GT4Py and the paper's method")
    on_cpu = modes.add_parser("cpu", help="beside Devito, C loops and GT4Py")
    for mode, size in ((on_gpu, "512x512x80"), (on_cpu, "256x256x60")):
        mode.add_argument("--out", type=absolute, required=True, help="a folder for the results")
        mode.add_argument("--halocline", default="halocline", help="the compiler")
        mode.add_argument("--domain", type=domain, default=size, help="default: %(default)s")
        mode.add_argument("--precisions", nargs="+", choices=("f64", "f32"), default=["f64", "f32"])
        mode.add_argument("--jobs", type=count, default=cores, help="builds at a time")

    on_gpu.set_defaults(compare=gpu.compare)
    add = on_gpu.add_argument
    add("programs", type=program, nargs="+", help="files in the Open Earth Compiler's syntax")
    add("--entrants", nargs="+", choices=gpu.ENTRANTS, default=gpu.ENTRANTS)
    add("--schedules", type=absolute, help="a folder of NAME.f64.toml; those it lacks are tuned")
    add("--tune-flags", default="", help="more flags for `halocline tune`")
    add("--plans", type=absolute, help="a folder of NAME.f64.json, for the entrant `halocline`")

    on_cpu.set_defaults(compare=cpu.compare)
    add = on_cpu.add_argument
    add("programs", type=program, nargs="*", help="as for gpu; without any, two of our own")
    add("--entrants", nargs="+", choices=cpu.ENTRANTS, default=["halocline", "devito", "c"])
    add("--threads", type=count, default=cores)
    add("--rounds", type=count, default=3, help="timings of each entrant, in turns")
    add("--samples", type=count, default=host.SAMPLES, help="samples in each timing of a peer")
    return parser


def main() -> int:
    parser = argument_parser()
    options = parser.parse_args()
    needs_compiler = options.compare is cpu.compare or (
        gpu.TUNED in options.entrants or ("halocline" in options.entrants and not options.plans)
    )
    if needs_compiler and not shutil.which(options.halocline):
        parser.error(f"there is no program {options.halocline}; name it with --halocline")
    return 0 if options.compare(options) else 1


if __name__ == "__main__":
    sys.exit(main())
