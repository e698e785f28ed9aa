"""Draws docs/pictures/performance.svg from the tables in bench/results. Run it after changing them."""

import math
from pathlib import Path
from typing import NamedTuple

RESULTS = Path(__file__).resolve().parent / "results"
PICTURE = RESULTS.parent.parent / "docs/pictures/performance.svg"


class Setting(NamedTuple):
    label: str
    colour: str
    file: str
    title: str  # a part of the line that heads its table
    suffix: str = ""  # of its rows' names


SETTINGS = [
    Setting("one CPU thread", "#9ec5f0", "xeon-threads.md", " 1 thread:"),
    Setting("16 CPU threads", "#0969da", "xeon-threads.md", " 16 threads:"),
    Setting("H100, eager", "#f3c18e", "h100.md", "H100"),
    Setting("H100, replayed", "#bc4c00", "h100.md", "H100", ", replayed"),
]
MODELS = {
    "tiny": "tiny step, batch 32",
    "mlp": "mlp step, batch 128",
    "cnn": "cnn step, batch 64",
    "gpt": "gpt step, batch 16",
}
WIDTH, TOP, BAR, GAP = 720, 64, 16, 18
EVEN, PER_DOUBLING = 190, 116  # where 1x lies, and the scale


def speedup(setting: Setting, row: str) -> float:
    text = (RESULTS / setting.file).read_text(encoding="utf-8")
    lines = text[text.index(setting.title) :].splitlines()
    table = [[cell.strip() for cell in line.split("|")] for line in lines if line.startswith("|")]
    cells = next(cells for cells in table if cells[1] == row + setting.suffix)
    return float(cells[table[0].index("speed-up")].removesuffix("x"))


def place(ratio: float) -> float:
    return EVEN + PER_DOUBLING * math.log2(ratio)


def text(x: float, y: float, content: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{content}</text>'


def box(left: float, top: float, width: float, colour: str) -> str:
    return f'<rect x="{left:.1f}" y="{top}" width="{width:.1f}" height="{BAR - 2}" fill="{colour}"/>'


def main() -> None:
    pitch = len(SETTINGS) * BAR + GAP
    bottom = TOP + len(MODELS) * pitch - GAP // 2
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 28}" fill="#24292f" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(20, 22, "How many times as fast as PyTorch a training step is"),
    ]
    for i, setting in enumerate(SETTINGS):
        parts += [box(20 + 170 * i, 33, BAR - 2, setting.colour), text(40 + 170 * i, 45, setting.label)]
    for ratio in (0.5, 1, 2, 4, 8, 16):
        colour = "#57606a" if ratio == 1 else "#e4e4e4"
        parts.append(f'<path d="M{place(ratio):.0f} {TOP - 6}V{bottom}" stroke="{colour}"/>')
        parts.append(text(place(ratio), bottom + 17, f"{ratio:g}x", "middle"))
    for m, (model, row) in enumerate(MODELS.items()):
        parts.append(text(20, TOP + m * pitch + 2 * BAR + 4, model))
        for i, setting in enumerate(SETTINGS):
            ratio, y = speedup(setting, row), TOP + m * pitch + i * BAR
            left, right = sorted((EVEN, place(ratio)))
            parts += [box(left, y, right - left, setting.colour), text(right + 5, y + 12, f"{ratio:.3g}x")]
    PICTURE.write_text("\n".join([*parts, "</svg>\n"]), encoding="utf-8")


if __name__ == "__main__":
    main()
