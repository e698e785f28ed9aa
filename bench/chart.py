"""Draws docs/pictures/performance.svg from the tables in bench/results. Run it after changing them."""

import math
import sys
from pathlib import Path
from typing import NamedTuple

RESULTS = Path(__file__).resolve().parent / "results"
PICTURE = RESULTS.parent.parent / "docs/pictures/performance.svg"


class Setting(NamedTuple):
    label: str
    colour: str
    file: str
    title: str  # a part of the line that heads its tables
    suffix: str = ", compiled"  # of its rows' names


class Bar(NamedTuple):
    setting: Setting
    ratio: float  # over the fastest peer
    label: str


SETTINGS = [
    Setting("one CPU thread", "#9ec5f0", "epyc-one-thread.md", " 1 thread:"),
    Setting("16 CPU threads", "#0969da", "xeon-threads.md", " 16 threads:"),
    Setting("GPU", "#f3c18e", "h100.md", "NVIDIA"),
    Setting("GPU, mixed precision", "#bc4c00", "h100.md", "NVIDIA", ", mixed, compiled"),
]
MODELS = {
    "tiny": "tiny step, batch 32",
    "mlp": "mlp step, batch 128",
    "cnn": "cnn step, batch 64",
    "gpt": "gpt step, batch 16",
    "wide": "wide step, batch 32",
    "nano": "nano step, batch 64",
}
WIDTH, TOP, BAR, GAP = 720, 64, 16, 18
LEFT, RIGHT = 80, 370  # the ends of the scale; the labels lie to its right


def read_networks(setting: Setting) -> dict[str, dict[str, str]]:
    """The rows of the first table under the setting's title, by name."""
    path = RESULTS / setting.file
    _, _, after = (path.read_text(encoding="utf-8") if path.exists() else "").partition(setting.title)
    lines = after[after.find("\n|") :].strip().split("\n\n")[0].splitlines()
    table = [[cell.strip() for cell in line.split("|")] for line in lines if line.startswith("|")]
    rows = {cells[1]: dict(zip(table[0], cells, strict=True)) for cells in table[2:]}
    if not rows or "fastest peer" not in table[0]:
        print(f"Left out '{setting.label}': {setting.file} has no table of peers for it.", file=sys.stderr)
    return {name: row for name, row in rows.items() if row.get("fastest peer")}


def bar_of(setting: Setting, row: dict[str, str]) -> Bar:
    label = f"{row['speed-up']} {row['fastest peer']}"
    if row["over eager"] and row["fastest peer"] != "PyTorch eager":
        label += f"; {row['over eager']} PyTorch eager"
    return Bar(setting, float(row["speed-up"].removesuffix("x").replace(",", "")), label)


def read_bars() -> dict[str, list[Bar]]:
    bars: dict[str, list[Bar]] = {model: [] for model in MODELS}
    for setting in SETTINGS:
        rows = read_networks(setting)
        for model, name in MODELS.items():
            if row := rows.get(name + setting.suffix):
                bars[model].append(bar_of(setting, row))
    return {model: group for model, group in bars.items() if group}


def text(x: float, y: float, content: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{content}</text>'


def box(left: float, top: float, width: float, colour: str) -> str:
    return f'<rect x="{left:.1f}" y="{top}" width="{width:.1f}" height="{BAR - 2}" fill="{colour}"/>'


def draw(bars: dict[str, list[Bar]]) -> str:
    everything = [bar for group in bars.values() for bar in group]
    powers = [math.log2(bar.ratio) for bar in everything]
    lowest, highest = math.floor(min(-1, *powers)), math.ceil(max(1, *powers))

    def place(ratio: float) -> float:
        return LEFT + (RIGHT - LEFT) * (math.log2(ratio) - lowest) / (highest - lowest)

    bottom = TOP + len(everything) * BAR + len(bars) * GAP - GAP // 2
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 28}" fill="#24292f" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(20, 22, "How many times as fast as the fastest peer a compiled training step is"),
    ]
    for i, setting in enumerate(s for s in SETTINGS if any(bar.setting == s for bar in everything)):
        parts += [box(20 + 170 * i, 33, BAR - 2, setting.colour), text(40 + 170 * i, 45, setting.label)]
    for ratio in (2.0**power for power in range(lowest, highest + 1)):
        colour = "#57606a" if ratio == 1 else "#e4e4e4"
        parts.append(f'<path d="M{place(ratio):.0f} {TOP - 6}V{bottom}" stroke="{colour}"/>')
        parts.append(text(place(ratio), bottom + 17, f"{ratio:g}x", "middle"))
    y = TOP
    for model, group in bars.items():
        parts.append(text(20, y + len(group) * BAR / 2 + 4, model))
        for bar in group:
            left, right = sorted((place(1), place(bar.ratio)))
            parts += [box(left, y, right - left, bar.setting.colour), text(RIGHT + 10, y + 12, bar.label)]
            y += BAR
        y += GAP
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    PICTURE.write_text(draw(read_bars() or sys.exit("There is nothing to draw.")), encoding="utf-8")
