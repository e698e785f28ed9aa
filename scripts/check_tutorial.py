"""Runs each lesson, and checks its section of docs/tutorial.md against it.

usage: check_tutorial.py BUILD_FOLDER

A section's C blocks must be excerpts of the lesson, its text blocks together all that the lesson prints, and
its pictures those that the lesson makes. Indentation and blank lines do not count in code.
A section may hide an answer in <details>. Its lesson is an exercise, which fails until that is filled in.
"""

import difflib
import html
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def blocks(section: str, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", section, re.MULTILINE | re.DOTALL)


def lines(text: str) -> list[str]:
    return [line for line in text.splitlines() if line]


def flattened(code: str) -> str:
    return "\n".join(line.strip() for line in lines(code))


def shows(picture: str, made: Path) -> bool:
    """Graphviz's layout differs between versions, so of a graph only the labels are compared."""
    if made.exists():
        return picture == made.read_text()
    labels = re.findall(r'label="(.*)\\l"', made.with_suffix(".dot").read_text())
    drawn = [html.unescape(text) for text in re.findall(r">([^<]*)</text>", picture)]
    return sorted(drawn) == sorted(line for label in labels for line in label.split("\\l"))


def faults(section: str, source: Path, program: Path) -> Iterator[str]:
    section, answers = re.subn(r"<details>.*?</details>", "", section, flags=re.DOTALL)
    for excerpt in blocks(section, "c"):
        if flattened(excerpt) not in flattened(source.read_text()):
            yield f"this is not in the source; copy it from there again:\n{excerpt}"
    with tempfile.TemporaryDirectory() as folder:
        run = subprocess.run([program], cwd=folder, stdout=subprocess.PIPE, text=True, check=False)
        if run.returncode != answers:
            yield f"it ends with status {run.returncode}, and not {answers}"
        shown, printed = lines("".join(blocks(section, "text"))), lines(run.stdout)
        if shown != printed:
            changes = difflib.unified_diff(shown, printed, "the tutorial", "the program", lineterm="")
            yield "the output differs; update the tutorial:\n" + "\n".join(changes)
        for name in re.findall(r"\(pictures/(\w+\.svg)\)", section):
            if not shows((ROOT / "docs/pictures" / name).read_text(), Path(folder) / name):
                yield f"docs/pictures/{name} is out of date; run the lesson, and copy its picture there"


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    programs = Path(sys.argv[1]).resolve() / "examples/tutorial"
    sections = (ROOT / "docs/tutorial.md").read_text().split("\n## ")
    sources = sorted((ROOT / "examples/tutorial").glob("*.c"))
    found = []
    for source in sources:
        section = next((text for text in sections if f"tutorial/{source.name})" in text), "")
        found += [f"{source.name}: {fault}" for fault in faults(section, source, programs / source.stem)]
    if found:
        sys.exit("\n".join(found))
    print(f"The tutorial agrees with its {len(sources)} lessons.")


if __name__ == "__main__":
    main()
