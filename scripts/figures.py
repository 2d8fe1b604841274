"""Measures the figures of docs/performance.md, and writes its tables from the stored records.

    figures.py measure --kernels DIR --recordings DIR [RUN...]   stores benchmarks/records/RUN.json
    figures.py write                                             fills in the page's tables
    figures.py check                                             fails if the page is out of date

A table stands on the page between `<!-- NAME -->` and `<!-- end -->`, and comes from `TABLES[NAME]`.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/performance.md"
RECORDS = ROOT / "benchmarks/records"

Record = dict[str, Any]

KERNELS = "$KERNELS/*.mlir --domain 512x512x80"
ABLATION = {
    "No inlining": "cse",
    "Inlining": "stencil-inlining,cse",
    "And unrolling": "stencil-inlining,stencil-unrolling{unroll-factor=2},cse",
}
COMPARED = " ".join(f"--compare {shlex.quote(f'{name}={p}')}" for name, p in ABLATION.items())
CLOUDSC = "$RECORDINGS/cloudsc_f64.recording $RECORDINGS/cloudsc_f32.recording"

# The arguments of `halocline bench --json` for each run, as a shell reads them.
RUNS = {
    "models": f"$RECORDINGS/fv3_c192.recording {CLOUDSC} --target cuda",
    "models-fast": f"{CLOUDSC} --target cuda --math fast",
    "kernels": f"{KERNELS} --target cuda {COMPARED}",
    "kernels-f32": f"{KERNELS} --target cuda --precision f32",
    "kernels-fortran": f"{KERNELS} --target cuda --layout fortran",
    "kernels-c": f"{KERNELS} --target cuda --layout c",
    "kernels-vulkan": f"{KERNELS} --target vulkan",
    "patterns": "benchmarks/programs/*.stencil --domain 256x256x137 --target cuda",
    "heat": "examples/heat.stencil --domain 8192x8192x1 --steps 96 --target cuda",
    "water": "examples/shallow_water.stencil --domain 4096x4096x1 --steps 96 --target cuda",
    "sums": "benchmarks/models/{sum,five_point,five_point_sum}.stencil --domain 512x512x80 --target cuda",
    "adjoints": f"{KERNELS} --target cuda --adjoint --no-check",
    "cpu-kernels": "$KERNELS/*.mlir --domain 512x256x80 --target cpu",
    "cpu-models": "$RECORDINGS/cloudsc_cpu_f*.recording --target cpu",
}
ON_ONE_CORE = {"cpu-models"}


def measure(name: str, kernels: str, recordings: str, revision: str) -> None:
    """Stores one run. A failed check is part of its record, so the command's status is ignored."""
    threads = "RAYON_NUM_THREADS=1 " if name in ON_ONE_CORE else ""
    command = f"{threads}halocline bench {RUNS[name]} --json"
    environment = os.environ | {"KERNELS": kernels, "RECORDINGS": recordings}
    finished = subprocess.run(
        ["bash", "-c", command], cwd=ROOT, env=environment, stdout=subprocess.PIPE, check=False
    )
    found: list[Record] = json.loads(finished.stdout)
    for record in found:
        # Of a model, only the totals are ours to keep.
        if record.pop("stencils", None) is not None:
            record["recording"] = Path(record["recording"]).stem
    head = json.dumps({"revision": revision, "command": command})[:-1]
    lines = ",\n".join(map(json.dumps, found))
    (RECORDS / f"{name}.json").write_text(f'{head}, "records": [\n{lines}\n]}}\n')


def stored(name: str) -> Record:
    run: Record = json.loads((RECORDS / f"{name}.json").read_text("utf-8"))
    return run


def records(name: str, pipeline: str = "default") -> list[Record]:
    return [each for each in stored(name)["records"] if each.get("pipeline", pipeline) == pipeline]


def table(head: Sequence[str], rows: Iterable[Sequence[object]], texts: int = 1) -> str:
    """In Markdown. The columns after the first `texts` hold numbers."""
    rule = ["---"] * texts + ["---:"] * (len(head) - texts)
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in [head, rule, *rows])


def share(record: Record) -> float:
    return float(record["floor_microseconds"] / record["microseconds"])


def mean_share(found: Iterable[Record]) -> str:
    return f"{geometric_mean(map(share, found)):.1%}"


def labelled(label: str, record: Record) -> str:
    return f"{label} (fails its check)" if record["checked"] is False else label


def models(*names: str) -> str:
    def row(name: str, record: Record) -> list[object]:
        total = record["total"]
        label = f"`{record['recording']}`" + ", `--math fast`" * name.endswith("fast")
        times = (f"{total[key] / 1e3:.1f}" for key in ("microseconds", "floor_microseconds"))
        return [labelled(label, total), total["calls"], total["launches"], *times]

    rows = [row(name, record) for name in names for record in records(name)]
    return table(["Recording", "Calls", "Launches", "Time, ms", "Floor, ms"], rows)


def kernels() -> str:
    others = {"f32": "f32", "Fortran order": "fortran", "C order": "c", "Vulkan": "vulkan"}
    columns = [records("kernels"), *(records(f"kernels-{name}") for name in others.values())]
    rows = [
        [
            labelled(own[0]["program"], {"checked": all(each["checked"] for each in own)}),
            f"{own[0]['microseconds']:.0f}",
            f"{own[0]['compile_seconds']:.2f}",
            *(f"{share(each):.0%}" for each in own),
        ]
        for own in zip(*columns, strict=True)
    ]
    means = ["Geometric mean", "", "", *map(mean_share, columns)]
    return table(["Program", "Time, µs", "Compile, s", "Share", *others], [*rows, means])


def ablation() -> str:
    rows = [[name, f"`{p}`", mean_share(records("kernels", name))] for name, p in ABLATION.items()]
    return table(["Step", "Pipeline", "Mean share"], rows, texts=2)


def programs(name: str) -> str:
    rows = [
        [
            labelled(each["program"], each),
            f"{each['microseconds']:,.0f}",
            f"{share(each):.0%}",
            f"{each['arithmetic_floor_microseconds']:,.0f}",
            f"{each['compile_seconds']:.2f}",
        ]
        for each in records(name)
    ]
    return table(["Program", "Time, µs", "Share", "Arithmetic floor, µs", "Compile, s"], rows)


def time_steps() -> str:
    rows = [
        [
            labelled(each["program"], each),
            "x".join(map(str, each["domain"][:2])),
            each["steps_per_pass"],
            f"{each['microseconds']:.0f}",
            f"{share(each):.0%}",
            f"{each['compile_seconds']:.2f}",
        ]
        for each in records("heat") + records("water")
    ]
    head = ["Program", "Domain", "Steps in a time block", "One step, µs", "Share", "Compile, s"]
    return table(head, rows, texts=2)


def peers() -> str:
    rows = [
        [
            each["work"],
            each["device"],
            each["peer"],
            each["revision"],
            f"{each['theirs'] / each['ours']:.2f}",
        ]
        for each in stored("peers")["records"]
    ]
    return table(["Work", "On", "Peer", "Revision", "Times as fast"], rows, texts=4)


def runs() -> str:
    def row(name: str) -> list[str]:
        run = stored(name)
        return [
            f"[{name}](../benchmarks/records/{name}.json)",
            run["records"][0]["device"],
            run["revision"],
        ]

    return table(["Records", "Device", "Revision"], map(row, RUNS), texts=3)


TABLES: dict[str, Callable[[], str]] = {
    "models": lambda: models("models", "models-fast"),
    "kernels": kernels,
    "ablation": ablation,
    "patterns": lambda: programs("patterns"),
    "time-steps": time_steps,
    "sums": lambda: programs("sums"),
    "adjoints": lambda: programs("adjoints"),
    "cpu-models": lambda: models("cpu-models"),
    "cpu-kernels": lambda: programs("cpu-kernels"),
    "peers": peers,
    "runs": runs,
}


def page() -> str:
    def filled(found: re.Match[str]) -> str:
        return f"<!-- {found[1]} -->\n{TABLES[found[1]]()}<!-- end -->"

    return re.sub(
        r"<!-- ([\w-]+) -->\n.*?<!-- end -->", filled, PAGE.read_text("utf-8"), flags=re.DOTALL
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    actions = parser.add_subparsers(dest="action", required=True)
    measuring = actions.add_parser("measure")
    measuring.add_argument("runs", nargs="*", default=list(RUNS), metavar="RUN")
    measuring.add_argument(
        "--kernels", required=True, help="the folder of the COSMO and FV3 kernels"
    )
    measuring.add_argument(
        "--recordings", required=True, help="the folder of the models' recordings"
    )
    measuring.add_argument(
        "--revision", required=True, help="the commit that `halocline` was built from"
    )
    actions.add_parser("write")
    actions.add_parser("check")
    arguments = parser.parse_args()
    if arguments.action == "measure":
        for name in arguments.runs:
            measure(name, arguments.kernels, arguments.recordings, arguments.revision)
    elif arguments.action == "write":
        PAGE.write_text(page(), "utf-8")
    elif page() != PAGE.read_text("utf-8"):
        sys.exit(f"{PAGE.relative_to(ROOT)} is out of date; run `scripts/figures.py write`")


if __name__ == "__main__":
    main()
