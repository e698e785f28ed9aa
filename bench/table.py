"""Markdown tables that are printed a row at a time, and the figures in them."""

import math
from collections.abc import Iterable

WIDTHS = {"fastest peer": 16, "target": 24}  # of the columns that do not hold a figure
FIGURE_WIDTH = 9


class Table:
    def __init__(self, caption: str, names: Iterable[str], columns: Iterable[str]) -> None:
        """Prints the head. The names are those of the rows to come."""
        self.widths = {"workload": max(map(len, names))}
        self.widths |= {column: max(len(column), WIDTHS.get(column, FIGURE_WIDTH)) for column in columns}
        print(f"\n{caption}\n")
        self.print({column: column for column in self.widths})
        self.print(
            {c: "-" * (width - 1) + ("-" if c == "workload" else ":") for c, width in self.widths.items()}
        )

    def print(self, row: dict[str, str]) -> None:
        cells = (f"{row.get(c, ''):{'<' if c == 'workload' else '>'}{w}}" for c, w in self.widths.items())
        print(f"| {' | '.join(cells)} |", flush=True)


def verdict(targets: dict[str, bool | None]) -> dict[str, str]:
    """The cells for some targets, each with whether it was met, or None if that was not measured."""
    words = {True: "yes", False: "NO", None: "unknown"}
    return {"target": ", ".join(targets), "met": ", ".join(words[met] for met in targets.values())}


def figure(number: float) -> str:
    """To three significant digits or more, without an exponent."""
    return f"{number:,.{max(0, 2 - math.floor(math.log10(number)))}f}"


def times(ratio: float) -> str:
    return f"{figure(ratio)}x"


def duration(seconds: float) -> str:
    units = {"s": 1, "ms": 1e-3, "us": 1e-6}
    unit = next((unit for unit, size in units.items() if seconds >= size), "ns")
    return f"{figure(seconds / units.get(unit, 1e-9))} {unit}"


def mebibytes(size: float) -> str:
    return f"{figure(size / 2**20)} MiB"
