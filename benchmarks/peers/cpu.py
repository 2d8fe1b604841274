"""The comparison on the CPU. All builds run in parallel first, and then each timing runs alone."""

from __future__ import annotations

import importlib
import statistics
import tempfile
import traceback
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from os import environ
from pathlib import Path
from typing import Any

import numpy as np

import cpu_gtscript
import peer_c
import peer_gt4py
from cpu_gtscript import BACKEND
from dataflow import Array, Arrays, compulsory_elements
from device import Instance
from host import Host, Reference, bench, set_count, set_threads, view
from inputs import Inputs
from nests import layout
from program import Program, read
from report import Log, Record

VARIANTS = {
    BACKEND: ("staged",),
    "devito": ("staged", "inlined", "blocked"),
    "c": ("staged", "inlined"),
}
ENTRANTS = ["halocline", *VARIANTS]
# A variant is not timed in full if the better of its first two samples takes more than this many
# times as long as that of its entrant's fastest variant.
MAX_SLOWDOWN = 1.5

Builds = dict[tuple[str, str], Future[Any]]  # by entrant and variant


def peer_devito() -> Any:
    """Imports `peer_devito` on demand, since Devito is an optional dependency."""
    return importlib.import_module("peer_devito")


def build(program: Program, dtype: str, entrant: str, variant: str, scratch: Path) -> Any:
    """Compiles one variant of a peer, in a worker process.

    Returns what the peer's `bind` takes, or None for GT4Py, which leaves the result in its cache.
    """
    if entrant == "c":
        return peer_c.build(program, dtype, variant, Path(tempfile.mkdtemp(dir=scratch)))
    if entrant == "devito":
        return peer_devito().build(program, dtype, variant)
    peer_gt4py.build(program, dtype, entrant)
    return None


class Case:
    """One program in one precision, with the buffer sets that the C loops and Devito share."""

    def __init__(
        self, inputs: Inputs, dtype: str, host: Host, pool: ThreadPoolExecutor, folder: Path
    ) -> None:
        """Allocates the buffers and draws the inputs, which it saves in `folder` for Halocline."""
        program = self.program = inputs.program
        self.dtype, self.host, self.layout = dtype, host, layout(program, dtype)
        first = {name: host.allocate(field.shape, dtype) for name, field in self.layout.items()}

        def draw(seed: int, name: str) -> Array:
            values = inputs.draw(np.random.default_rng(seed).random, np, [name])[name]
            view(first[name], self.layout[name], program.fields[name].box).T[...] = values.T
            np.save(folder / f"{name}.npy", values.astype(dtype, copy=False))
            return values

        drawn = pool.map(draw, range(len(program.inputs)), program.inputs)
        self.reference = Reference(program, dict(zip(program.inputs, drawn)), pool)
        # Each set has its own copy of the fields, but all share the temporaries. Those may then
        # stay in the cache, which can only favour a peer.
        self.sets = [first] + [
            first
            | {n: host.allocate(self.layout[n].shape, dtype, first[n]) for n in program.fields}
            for _ in range(set_count(sum(first[n].nbytes for n in program.fields)) - 1)
        ]

    def instances(self, entrant: str, built: Any) -> list[Instance]:
        """Binds a compiled peer to each buffer set.

        The last set is the one that is checked, so its outputs are first filled with NaNs.
        """
        program, last = self.program, self.sets[-1]
        for name in last.keys() - program.inputs:
            self.host.poison(last[name])
        if entrant == BACKEND:
            whole = {n: view(last[n], self.layout[n], f.box) for n, f in program.fields.items()}
            bind_copy = peer_gt4py.build(program, self.dtype, entrant)
            return [bind_copy(whole) for _ in self.sets]
        bind = peer_c.bind if entrant == "c" else peer_devito().bind
        return [Instance(bind(built, each), partial(self.outputs, each)) for each in self.sets]

    def outputs(self, arrays: Arrays) -> Arrays:
        return {n: view(arrays[n], self.layout[n], self.program.box) for n in self.program.stores}


def measure(
    options: Namespace, case: Case, builds: Builds, ours: Callable[[], float]
) -> list[Record]:
    """Checks and times every variant of every entrant. `ours` times Halocline, in microseconds.

    Returns the record of each entrant's fastest variant, and a record for each failure.
    """
    failures: list[Record] = []
    passed: dict[tuple[str, str], Record] = {}
    timers: dict[tuple[str, str], Callable[[], float]] = {}

    @contextmanager
    def recording_failure(*key: str) -> Iterator[None]:
        try:
            yield
        except Exception:  # noqa: BLE001
            failures.append({"entrant": " ".join(key).strip(), "failure": traceback.format_exc()})

    if "halocline" in options.entrants:
        passed["halocline", ""], timers["halocline", ""] = {"checked": True}, ours
    for key, built in builds.items():
        with recording_failure(*key):
            instances = case.instances(key[0], built.result())
            estimate = round(min(case.host.sample(instances) for _ in range(2)), 2)
            verdict = case.reference.check(instances[-1].results(), case.dtype)
            if verdict["checked"]:
                passed[key] = verdict | {"choice": key[1], "microseconds": estimate}
                timers[key] = partial(case.host.median_microseconds, instances, options.samples)
            else:
                failures.append(verdict | {"entrant": " ".join(key)})

    def variants(entrant: str) -> dict[str, float]:
        return {v: r.get("microseconds", 0.0) for (e, v), r in passed.items() if e == entrant}

    times: dict[tuple[str, str], list[float]] = {
        (entrant, variant): []
        for entrant, variant in passed
        if variants(entrant)[variant] <= MAX_SLOWDOWN * min(variants(entrant).values())
    }
    # Interleave the entrants, so that background load affects all of them alike.
    for _ in range(options.rounds):
        for key in list(times):
            with recording_failure(*key):
                times[key] = [*times.pop(key), timers[key]()]  # a failure drops the variant
    for key, rounds in times.items():
        passed[key] |= {"microseconds": round(statistics.median(rounds), 2), "rounds": rounds}
    best: dict[str, Record] = {}
    for key in sorted(times, key=lambda key: passed[key]["microseconds"]):
        best.setdefault(key[0], passed[key] | {"entrant": key[0], "variants": variants(key[0])})
    return [*best.values(), *failures]


def build_all(options: Namespace, scratch: Path) -> list[tuple[Path, str, Future[Inputs], Builds]]:
    """Builds every peer in parallel, for each program and precision.

    Returns tuples of the path, the precision, the input generator and the builds.
    """
    with ProcessPoolExecutor(options.jobs) as pool:
        cases = []
        for path in options.programs:
            program = read(path).on(options.domain)
            inputs = pool.submit(Inputs, program)
            for precision in options.precisions:
                dtype = f"float{precision[1:]}"
                builds = {
                    (entrant, variant): pool.submit(
                        build, program, dtype, entrant, variant, scratch
                    )
                    for entrant, variants in VARIANTS.items()
                    for variant in variants
                    if entrant in options.entrants
                }
                cases.append((path, precision, inputs, builds))
        return cases


def compare(options: Namespace) -> bool:
    """Runs the comparison, and returns whether every variant ran and passed its check."""
    set_threads(options.threads)
    with tempfile.TemporaryDirectory() as scratch:
        environ.setdefault("GT_CACHE_ROOT", scratch)
        if not options.programs:
            return cpu_gtscript.compare(options, Path(scratch))
        return compare_programs(options, Path(scratch))


def compare_programs(options: Namespace, scratch: Path) -> bool:
    log, cases, host = Log(options.out), build_all(options, scratch), Host(scratch)
    # Every run of `halocline bench` measures the copy bandwidth. Take it from one tiny run, so that
    # the floors (the times of the compulsory memory traffic) all use the same bandwidth.
    probe = bench(options, options.programs[0], (8, 8, 8))
    rate = probe["bytes"] / probe["floor_microseconds"] * 1e6
    domain = "x".join(map(str, options.domain))
    log.add({"device": probe["device"], "bytes_per_second": rate, "domain": domain})

    def enter(path: Path, precision: str, inputs: Inputs, builds: Builds) -> None:
        with ThreadPoolExecutor(options.threads) as pool, tempfile.TemporaryDirectory() as folder:
            case = Case(inputs, f"float{precision[1:]}", host, pool, Path(folder))
            flags = ("--precision", precision, "--inputs", folder)
            ours = partial(bench, options, path, options.domain, *flags)
            traffic = compulsory_elements(case.program) * np.dtype(case.dtype).itemsize
            for record in measure(options, case, builds, lambda: ours()["microseconds"]):
                log.add({"program": path.stem, "precision": precision, "bytes": traffic} | record)

    for path, precision, inputs, builds in cases:
        enter(path, precision, inputs.result(), builds)
    return log.finish()
