"""Joins the library into one tapeline.c and one tapeline.h. The build's `amalgamate` target runs this.

usage: amalgamate.py OUTPUT_FOLDER SOURCE...
"""

import re
import sys
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PUBLIC = ROOT / "include"
NEED_FILES = {PUBLIC / "tapeline/io.h", PUBLIC / "tapeline/csv.h"}

# What meson.build says with flags. It precedes all code, as gcc inlines only between like functions.
PREAMBLE = """
#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#pragma clang diagnostic ignored "-Wpass-failed"
#pragma clang diagnostic ignored "-Wunused-function"
#elif defined(__GNUC__)
#pragma GCC optimize("fp-contract=off", "no-trapping-math")
#if defined(__OPTIMIZE__) && !defined(__OPTIMIZE_SIZE__)
#pragma GCC optimize("tree-vectorize", "vect-cost-model=dynamic")
#endif
#elif defined(_MSC_VER)
#pragma fp_contract(off)
#pragma warning(disable : 4068)
#else
#pragma STDC FP_CONTRACT OFF
#endif

#ifdef __GNUC__
#pragma GCC diagnostic ignored "-Wshadow"
#pragma GCC diagnostic ignored "-Wunknown-pragmas"
#endif
"""

INCLUDE = re.compile(r'^#include "([^"]+)".*\n', re.MULTILINE)
MACRO = re.compile(r"^#define ([A-Za-z]\w*)", re.MULTILINE)
COMMENT_OR_TEXT = r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""

# These rely on clang-format's layout, in which only what has file scope starts a line.
DECLARATIONS = [
    r"^(?:static|INLINE|typedef)\b[^=;{\n]*?\b([a-z_]\w*)[(\[;]",
    r"^static\b[^=;({\n]*?\b(\w+) =",
    r"^(?:typedef .*)?\} (\w+)(?:;|\[| =)",
]
ENUM = re.compile(r"^(?:typedef )?enum[ \w]*\{(.*?)\}", re.MULTILINE | re.DOTALL)


def private_names(text: str) -> set[str]:
    """The static functions and variables, types and enum constants that a file declares."""
    code = re.sub(COMMENT_OR_TEXT, "", text, flags=re.DOTALL)
    names = {name for pattern in DECLARATIONS for name in re.findall(pattern, code, re.MULTILINE)}
    for body in ENUM.findall(code):
        names.update(re.findall(r"(?:^|,)\s*([A-Za-z]\w*)", body))
    return names


def renamed(text: str, names: dict[str, str]) -> str:
    """Changes these identifiers, but not where they name a member or a tag."""

    def in_struct(match: re.Match[str]) -> str:
        return names.get(match[0], match[0])

    def anywhere(match: re.Match[str]) -> str:
        if match["struct"]:  # here a name is a member's, unless it is a type or a size
            return re.sub(rf"{COMMENT_OR_TEXT}|\w+(?= [\w*]|\])", in_struct, match[0], flags=re.DOTALL)
        return names.get(match[0], match[0])

    struct = r"(?P<struct>\b(?:struct|union)[ \w]*\{[^{}]*\})"
    member_or_tag = r"(?:\.|->|\bstruct )\w+"
    return re.sub(rf"{COMMENT_OR_TEXT}|{struct}|{member_or_tag}|\w+", anywhere, text, flags=re.DOTALL)


def find(name: str, includer: Path) -> Path:
    return next(path for folder in (includer.parent, ROOT, PUBLIC) if (path := folder / name).exists())


def reached_from(path: Path, reached: set[Path]) -> set[Path]:
    if path not in reached:
        reached.add(path)
        for name in INCLUDE.findall(path.read_text(encoding="utf-8")):
            reached_from(find(name, path), reached)
    return reached


class Joiner:
    """Pastes each header in where it is first included, and each .inc file wherever it is."""

    def __init__(self, sources: list[Path]) -> None:
        reached = reached_from(PUBLIC / "tapeline.h", set())
        for source in sources:
            reached_from(source, reached)
        self.texts = {path: path.read_text(encoding="utf-8") for path in reached}
        self.pasted = set(NEED_FILES)
        declared = {path: private_names(text) for path, text in self.texts.items()}
        uses = Counter(name for names in declared.values() for name in names)
        # A name that several files declare gets a prefix in all of them, and in the files that see it.
        clashes = {path: {name for name in names if uses[name] > 1} for path, names in declared.items()}
        self.texts = {
            path: renamed(text, self.prefixed(reached_from(path, set()), clashes))
            for path, text in self.texts.items()
        }

    @staticmethod
    def prefixed(paths: set[Path], clashes: dict[Path, set[str]]) -> dict[str, str]:
        return {
            name: f"{path.parent.name}_{path.stem}_{name}"
            for path in sorted(paths)
            if path.suffix != ".inc" and PUBLIC not in path.parents
            for name in clashes[path]
        }

    def paste(self, path: Path) -> str:
        if path in self.pasted:
            return ""
        if path.suffix == ".h":
            self.pasted.add(path)
        text = self.texts[path]
        joined = INCLUDE.sub(lambda match: self.paste(find(match[1], path)), text)
        own_macros = sorted(set(MACRO.findall(text))) if path.suffix == ".c" else []
        title = f"\n/* ==== {path.relative_to(ROOT).as_posix()} ==== */\n"
        return title + joined + "".join(f"#undef {name}\n" for name in own_macros)


def main() -> None:
    folder, *sources = (Path(argument).resolve() for argument in sys.argv[1:])
    first = ROOT / "src/ieee.h"
    joiner = Joiner([first, *sources])
    license_text = (ROOT / "LICENSE").read_text(encoding="utf-8")
    banner = f"/* Tapeline for the CPU, without files. Generated from its sources.\n\n{license_text}*/\n"
    header = banner + joiner.paste(PUBLIC / "tapeline.h")
    code = banner + joiner.paste(first) + PREAMBLE + '\n#include "tapeline.h"\n'
    code += "".join(map(joiner.paste, sources))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tapeline.h").write_text(header, encoding="utf-8")
    (folder / "tapeline.c").write_text(code, encoding="utf-8")


if __name__ == "__main__":
    main()
