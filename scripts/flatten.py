"""Writes a header, with all of the project's that it includes, as one C++ string for NVRTC.

The C library's headers are left out. Every build with CUDA runs this, so it keeps to Python 3.8.

usage: flatten.py HEADER OUTPUT DEPFILE
"""

from __future__ import annotations

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = re.compile(r'^#include (?:"(.+)"|<.+>)$', re.MULTILINE)
COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)


def flattened(path: Path, seen: set[Path]) -> str:
    """A header's text the first time, and a template's every time."""
    if path in seen and path.suffix != ".inc":
        return ""
    seen.add(path)

    def included(line: re.Match[str]) -> str:
        if not line[1]:
            return ""
        places = (folder / line[1] for folder in (ROOT, ROOT / "include", path.parent))
        return flattened(next(place for place in places if place.exists()), seen)

    return INCLUDE.sub(included, COMMENT.sub("", path.read_text(encoding="utf-8")))


def main() -> None:
    header, output, depfile = sys.argv[1:]
    seen: set[Path] = set()
    Path(output).write_text(f'R"cuda({flattened(Path(header).resolve(), seen)})cuda"\n', encoding="utf-8")
    paths = " ".join(str(path).replace(" ", "\\ ") for path in sorted(seen))
    Path(depfile).write_text(f"{output}: {paths}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
