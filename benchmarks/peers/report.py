"""The result files of a comparison, which are updated after every result."""

from __future__ import annotations

import csv
import json
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

Record = dict[str, Any]

COLUMNS = [
    "program", "precision", "entrant", "microseconds", "floor_microseconds", "spread", "kernels",
    "checked", "error", "wrong_share", "choice", "first_result_seconds",
]  # fmt: skip
WAIT = "first_result_seconds"


class Log:
    """Collects records, and writes them to results.jsonl, results.csv and table.md.

    The first record describes the device. Each later one is the result of one entrant, on one
    program in one precision.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.started, self.lock = folder, time.monotonic(), threading.Lock()
        self.card: Record = {}
        self.records: list[Record] = []
        (folder / "results.jsonl").write_text("")

    def add(self, record: Record) -> None:
        with self.lock:
            if "device" in record:
                self.card = record
            else:
                if "bytes" in record:
                    floor = record["bytes"] / self.card["bytes_per_second"] * 1e6
                    record["floor_microseconds"] = round(floor, 2)
                self.records.append(record)
                seconds = time.monotonic() - self.started
                print(f"{seconds:4.0f} s  {_name(record)}: {_outcome(record)}", file=sys.stderr)
            with (self.folder / "results.jsonl").open("a") as file:
                print(json.dumps(record), file=file)
            with (self.folder / "results.csv").open("w", newline="") as file:
                writer = csv.DictWriter(file, COLUMNS, extrasaction="ignore")
                writer.writeheader()
                writer.writerows(sorted(self.records, key=_name))
            if self.card:
                (self.folder / "table.md").write_text(page(self.card, self.records))

    def finish(self) -> bool:
        """Prints the tables, and returns whether every entry passed."""
        print(page(self.card, self.records), end="")
        return all(record.get("checked") for record in self.records)


def _name(record: Record) -> str:
    return "{program} {precision} {entrant}".format(**record)


def _outcome(record: Record) -> str:
    if "failure" in record:
        return "FAILED: " + str(record["failure"]).strip().rpartition("\n")[2]
    if not record["checked"]:
        return f"FAILED: {record['wrong_share']:.2g} of the points are wrong"
    choice = f" ({record['choice']})" if "choice" in record else ""
    return f"{record['microseconds']:.1f} us{choice}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def page(card: Record, records: list[Record]) -> str:
    """Formats the results as Markdown tables, which include only those that passed their check."""
    rate = card["bytes_per_second"] / 1e9
    parts = [f"{card['device']} at {card['domain']}; a copy moves {rate:.0f} GB/s.\n"]
    passed = [record for record in records if record.get("checked")]
    for precision in sorted({record["precision"] for record in passed}, reverse=True):
        programs: dict[str, dict[str, Record]] = {}
        for record in sorted(passed, key=_name):
            if record["precision"] == precision:
                programs.setdefault(record["program"], {})[record["entrant"]] = record
        parts += [f"## {precision}\n", _against_the_best(programs)]
        parts += ["Microseconds:\n", _figures(programs, itemgetter("microseconds"), ".1f")]
        parts += ["Shares of the floor:\n", _figures(programs, _fraction_of_floor, ".1%")]
        if waits := _having(programs, WAIT):
            title = "Seconds from GT4Py's decorator to the first result:\n"
            parts += [title, _figures(waits, itemgetter(WAIT), ".2f")]
    if failed := [record for record in records if not record.get("checked")]:
        parts += ["## Failures\n", "".join(f"- {_name(r)}: {_outcome(r)}\n" for r in failed)]
    return "\n".join(parts)


def _entrants(programs: dict[str, dict[str, Record]]) -> list[str]:
    return sorted({entrant for results in programs.values() for entrant in results})


def _mean(values: list[float], count: int, form: str) -> str:
    """Formats the geometric mean, or nothing unless all `count` programs have a value.

    A mean over only some programs could not be compared with the other columns.
    """
    return format(statistics.geometric_mean(values), form) if len(values) == count else ""


def _against_the_best(programs: dict[str, dict[str, Record]]) -> str:
    ratios: dict[str, list[float]] = {e: [] for e in _entrants(programs) if "halocline" in e}
    rows = []
    for program, results in programs.items():
        times = {entrant: record["microseconds"] for entrant, record in results.items()}
        best = min(times.keys() - ratios.keys(), key=times.__getitem__, default="")
        floor = next(iter(results.values()))["floor_microseconds"]
        row = [program, f"{floor:.1f}", best, f"{times[best]:.1f}" if best else ""]
        for ours, own in ratios.items():
            row += [f"{times[ours]:.1f}" if ours in times else "", ""]
            if best and ours in times:
                own.append(times[ours] / times[best])
                row[-1] = f"{own[-1]:.3f}"
        rows.append(row)
    header = ["Program", "Floor/us", "Best peer", "Its time/us"]
    means = ["Geometric mean", "", "", ""]
    for ours, own in ratios.items():
        header += [f"{ours}/us", "Over the best"]
        means += ["", _mean(own, len(programs), ".3f")]
    return table(header, [*rows, means])


def _fraction_of_floor(record: Record) -> float:
    return float(record["floor_microseconds"] / record["microseconds"])


def _having(programs: dict[str, dict[str, Record]], key: str) -> dict[str, dict[str, Record]]:
    kept = {p: {e: r for e, r in results.items() if key in r} for p, results in programs.items()}
    return kept if any(kept.values()) else {}


def _figures(
    programs: dict[str, dict[str, Record]], figure: Callable[[Record], float], form: str
) -> str:
    entrants = _entrants(programs)
    figures = {p: {e: figure(r) for e, r in results.items()} for p, results in programs.items()}
    rows = [
        [program, *(format(own[e], form) if e in own else "" for e in entrants)]
        for program, own in figures.items()
    ]
    columns = ([own[e] for own in figures.values() if e in own] for e in entrants)
    means = [_mean(column, len(programs), form) for column in columns]
    return table(["Program", *entrants], [*rows, ["Geometric mean", *means]])
