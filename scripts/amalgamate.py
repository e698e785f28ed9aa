"""Joins the library into one tapeline.c and one tapeline.h. The build's `amalgamate` target runs this.

usage: amalgamate.py OUTPUT_FOLDER SOURCE...
"""

import re
import sys
from collections import Counter
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PUBLIC = ROOT / "include"
NEED_FILES = {PUBLIC / "tapeline/io.h", PUBLIC / "tapeline/csv.h"}
GENERATED = "snippets.c"  # which lies in the build's folder

# The system's headers for threads define many names, so the files that include them go last.
THREADS = ROOT / "backends/cpu/threads.h"
TAKEN_BY_WINDOWS = {"POINTS"}

# -fopenmp asks for threads, and links the system's. OpenMP's own runtime is not used.
FEATURES = """
#if defined(_OPENMP) && !defined(TPN_WITH_THREADS)
#define TPN_WITH_THREADS
#endif
#if defined(TPN_WITH_THREADS) && !defined(_GNU_SOURCE)
#define _GNU_SOURCE
#endif
"""

# What meson.build says with flags. It precedes all code, as gcc inlines only between like functions.
PREAMBLE = """
#if defined(__clang__)
#pragma clang diagnostic ignored "-Wignored-pragmas"
#pragma float_control(precise, on)
#pragma STDC FP_CONTRACT OFF
#pragma clang diagnostic ignored "-Wpass-failed"
#pragma clang diagnostic ignored "-Wunused-function"
#elif defined(__GNUC__)
#pragma GCC optimize("fp-contract=off", "no-trapping-math")
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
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


@cache
def read(path: Path) -> str:
    return path.read_text(encoding="utf-8")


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
        for name in INCLUDE.findall(read(path)):
            reached_from(find(name, path), reached)
    return reached


def new_names(sources: list[Path]) -> dict[Path, dict[str, str]]:
    """For each file, the names that it shares with another or with the system, and what they become."""
    paths: set[Path] = set()
    for source in sources:
        reached_from(source, paths)
    declared = {path: private_names(read(path)) for path in paths if path.suffix != ".inc"}
    uses = Counter(name for names in declared.values() for name in names)
    uses.update(TAKEN_BY_WINDOWS)
    return {
        path: {name: f"{path.parent.name}_{path.stem}_{name}" for name in names if uses[name] > 1}
        for path, names in declared.items()
        if PUBLIC not in path.parents
    }


def joined(
    path: Path, renames: dict[Path, dict[str, str]], pasted: set[Path], user: Path | None = None
) -> str:
    """The file, with each header where it is first included, and each .inc file wherever it is."""
    if path in pasted:
        return ""
    if path.suffix == ".h":
        pasted.add(path)
    scope = user if user and path.suffix == ".inc" else path
    names = {old: new for seen in reached_from(scope, set()) for old, new in renames.get(seen, {}).items()}
    text = renamed(read(path), names)

    def included(match: re.Match[str]) -> str:
        depth = text.count("\n#if", 0, match.start()) - text.count("\n#endif", 0, match.start())
        is_certain = depth <= (path.suffix == ".h")  # a header's guard is no condition
        return joined(find(match[1], path), renames, pasted if is_certain else set(pasted), scope)

    own_macros = sorted(set(MACRO.findall(text))) if path.suffix == ".c" else []
    shown = path.name if path.name == GENERATED else path.relative_to(ROOT).as_posix()
    title = f"\n/* ==== {shown} ==== */\n"
    return title + INCLUDE.sub(included, text) + "".join(f"#undef {name}\n" for name in own_macros)


def main() -> None:
    folder, *sources = (Path(argument).resolve() for argument in sys.argv[1:])
    renames, pasted = new_names(sources), set(NEED_FILES)
    banner = (
        f"/* Tapeline for the CPU, without files. Generated from its sources.\n\n{read(ROOT / 'LICENSE')}*/\n"
    )
    header = banner + joined(PUBLIC / "tapeline.h", renames, pasted)
    code = banner + FEATURES + joined(ROOT / "src/ieee.h", renames, pasted)
    code += PREAMBLE + '\n#include "tapeline.h"\n'
    sources.sort(key=lambda source: THREADS in reached_from(source, set()))
    code += "".join(joined(source, renames, pasted) for source in sources)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tapeline.h").write_text(header, encoding="utf-8")
    (folder / "tapeline.c").write_text(code, encoding="utf-8")


if __name__ == "__main__":
    main()
