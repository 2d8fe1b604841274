"""The comparison on a GPU. Builds run in parallel, and each timing has the GPU to itself."""

from __future__ import annotations

import dataclasses
import json
import os
import shlex
import subprocess
import sys
import tempfile
import threading
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import device
from report import Log
from worker import Batch, Entry

# Each group in `SHARED` is built in one worker process. The quickest to build come first, so that
# an interrupted run has as many results as possible. Each entrant in `ALONE` is a GT4Py backend,
# and gets its own process with cold caches.
SHARED = [["halocline"], ["paper"], ["jax", "jax-inlined"], ["torch", "torch-inlined"]]
ALONE = ["halocline:gpu", "halocline:gpu-fast", "gt:gpu", "dace:gpu"]
TUNED = "halocline-tuned"
ENTRANTS = [TUNED, *(entrant for group in SHARED for entrant in group), *ALONE]

CACHES = (
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "GT_CACHE_ROOT",
    "HALOCLINE_CACHE",
    "CUDA_CACHE_PATH",
)
SETTINGS = {
    "OMP_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
TIMEOUT_SECONDS = 120  # a worker that holds the GPU for longer is killed as hung


class Comparison:
    def __init__(self, options: Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.log = Log(options.out)
        self.domain = "x".join(map(str, options.domain))
        self.cores, self.card = threading.Semaphore(options.jobs), threading.Lock()

    def run(self) -> bool:
        """Runs the comparison, and returns whether every entry ran and passed its check."""
        # Use twice as many threads as build jobs: a worker that has been built and is waiting for
        # the GPU leaves its core free for the next build.
        with ThreadPoolExecutor(2 * self.options.jobs) as pool, ThreadPoolExecutor(1) as tuner:
            with self.card:
                jobs = [pool.submit(self.enter, *batch) for batch in self.batches()]
                self.log.add(device.describe() | {"domain": self.domain})
            if TUNED in self.options.entrants:
                for path in self.options.programs:
                    jobs.append(tuner.submit(self.enter, path, self.entries([TUNED])))
            for job in jobs:
                job.result()
        return self.log.finish()

    def entries(self, entrants: list[str]) -> list[Entry]:
        chosen = [entrant for entrant in entrants if entrant in self.options.entrants]
        return [Entry(entrant, each) for each in self.options.precisions for entrant in chosen]

    def batches(self) -> Iterator[tuple[Path, list[Entry]]]:
        groups = [*map(self.entries, SHARED), *([entry] for entry in self.entries(ALONE))]
        return ((path, group) for group in groups if group for path in self.options.programs)

    def enter(self, path: Path, entries: list[Entry]) -> None:
        """Builds and measures the entries for one program, and logs each result or failure."""

        def log(entry: Entry, record: dict[str, Any]) -> None:
            named = {"program": path.stem, "precision": entry.precision, "entrant": entry.entrant}
            self.log.add(named | record)

        ready = []
        for entry in entries:
            try:
                plan = self.plan(path, entry) if entry.entrant in ("halocline", TUNED) else None
                ready.append(dataclasses.replace(entry, plan=plan))
            except subprocess.CalledProcessError as error:
                log(entry, {"failure": error.stderr})
        if ready:
            records = self.records(Batch(str(path), list(self.options.domain), ready))
            for entry, record in zip(ready, records, strict=True):
                log(entry, record)

    def plan(self, path: Path, entry: Entry) -> str:
        """Compiles an entry, after tuning if needed, and returns the path of its plan in JSON."""
        options, case = self.options, f"{path.stem}.{entry.precision}"
        if options.plans and entry.entrant != TUNED:
            return str(options.plans / f"{case}.json")

        def halocline(command: str, *flags: object) -> None:
            shared = (
                f"--target cuda --math fast --domain {self.domain} --precision {entry.precision}"
            )
            words = [options.halocline, command, str(path), *shared.split(), *map(str, flags)]
            # Turn the cache off, or a schedule saved by an earlier `tune` could be picked up.
            env = os.environ | {"HALOCLINE_CACHE": "off"}
            subprocess.run(words, env=env, check=True, capture_output=True, text=True)

        pins: list[object] = []
        if entry.entrant == TUNED:
            schedule = (options.schedules or options.out / "schedules") / f"{case}.toml"
            pins = ["--schedule", schedule]
            if not (options.schedules and schedule.exists()):
                schedule.parent.mkdir(parents=True, exist_ok=True)
                with self.card:
                    halocline("tune", "-o", schedule, *shlex.split(options.tune_flags))
        plan = self.scratch / f"{case}.{entry.entrant}.json"
        halocline("compile", "--emit", "plan", "-o", plan, *pins)
        return str(plan)

    def records(self, batch: Batch) -> Iterator[dict[str, Any]]:
        """Runs `worker.py` on a batch, and yields a record for each entry.

        The worker runs under `nice`, so that its builds do not slow down `halocline tune`.
        """
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        env = os.environ | SETTINGS | dict.fromkeys(CACHES, str(folder))
        command = ["nice", sys.executable, str(Path(__file__).resolve().with_name("worker.py"))]
        with (folder / "printed").open("w") as printed, self.cores:
            pipe = subprocess.PIPE
            worker = subprocess.Popen(
                command, cwd=folder, env=env, text=True, stdin=pipe, stdout=pipe, stderr=printed
            )
            assert worker.stdin and worker.stdout
            print(json.dumps(dataclasses.asdict(batch)), file=worker.stdin, flush=True)
            is_built = bool(worker.stdout.readline())
        missing = len(batch.entries)
        if is_built:
            with self.card:
                watchdog = threading.Timer(TIMEOUT_SECONDS, worker.kill)
                watchdog.start()
                print("go", file=worker.stdin, flush=True)
                while missing and (line := worker.stdout.readline()):
                    missing -= 1
                    yield json.loads(line)
                watchdog.cancel()
        worker.communicate()
        last_words = (folder / "printed").read_text(errors="replace")[-4000:]
        yield from [{"failure": last_words or f"status {worker.returncode}"}] * missing


def compare(options: Namespace) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        return Comparison(options, Path(scratch)).run()
