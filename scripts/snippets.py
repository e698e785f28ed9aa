"""Cuts the scalar math into the snippets of which exported C is made. The build runs this.

A snippet is one definition: a function, a type or a constant. Templates are expanded for each type, and each
row of the tables in backends/math/formulas.h becomes a function. plan/export/snippets.h declares the result.
Every build needs this, so it keeps to Python 3.8.

usage: snippets.py OUTPUT DEPFILE
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
START = ROOT / "plan/export/kernels.h"
PREAMBLE = (ROOT / "src/ieee.h", ROOT / "plan/export/preamble.h", ROOT / "plan/export/vectors.h")
WANTED = (ROOT / "backends/math", ROOT / "plan/export")  # their functions are kept, and what those use

# These macros mean something else for each type, so they are expanded. So are the tables, which take an X.
TEMPLATE = {"real", "F", "LIBM", "WIDE", "ORDINAL", "LOWEST", "HIGHEST", "PLUS", "IS_NAN", "FUSED"}
TYPES = {"f32": ("float", "f", "double"), "f64": ("double", "", "double"), "i64": ("int64_t", "", "int64_t")}

COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
DEFINE = re.compile(r"#define (\w+)(?:\((.*?)\))?(.*)", re.DOTALL)
TOKEN = re.compile(r"/\*.*?\*/|\w+", re.DOTALL)


class Macro(NamedTuple):
    parameters: list[str] | None
    body: str


class Snippet(NamedTuple):
    names: list[str]  # a function's ends in "(", so that a variable of that name does not call for it
    text: str
    is_wanted: bool


def split_arguments(text: str, start: int) -> tuple[list[str], int]:
    """The arguments of the call whose "(" is at `start`, and where the call ends."""
    arguments, depth, begin = [], 0, start + 1
    for at in range(start, len(text)):
        depth += (text[at] == "(") - (text[at] == ")")
        if depth == 0 or (depth == 1 and text[at] == ","):
            arguments.append(text[begin:at].strip())
            begin = at + 1
        if depth == 0:
            return arguments, at + 1
    raise ValueError(f"a call does not end: {text[start:]}")


def substituted(macro: Macro, arguments: list[str]) -> str:
    given = {name: arguments[place] for place, name in enumerate(macro.parameters or [])}
    return re.sub(r"\s*##\s*", "", TOKEN.sub(lambda word: given.get(word[0], word[0]), macro.body))


def expanded(text: str, macros: dict[str, Macro]) -> str:
    at = 0
    while word := TOKEN.search(text, at):
        macro, at = macros.get(word[0]), word.end()
        if macro and macro.parameters is None:
            text, at = text[: word.start()] + macro.body + text[at:], word.start()
        elif macro and text[at : at + 1] == "(":
            arguments, end = split_arguments(text, at)
            text, at = text[: word.start()] + substituted(macro, arguments) + text[end:], word.start()
    return text


def items_of(path: Path) -> Iterator[tuple[str, str]]:
    """Each directive and definition, with the comment just above it. This relies on clang-format's layout."""
    comment = code = ""
    for line in path.read_text(encoding="utf-8").splitlines(keepends=True):
        if not code and (line.startswith(("/*", " *")) or not line.strip()):
            comment = comment + line if line.strip() else ""
            continue
        if not code and line.startswith(('extern "C"', "}")):
            continue
        code += line
        bare = COMMENT.sub("", code).rstrip()
        is_closed = bare.count("{") == bare.count("}") and bare.endswith(("}", ";"))
        if not bare.endswith("\\") if code.startswith("#") else is_closed:
            yield comment, code
            comment = code = ""


def names_of(code: str) -> list[str]:
    code = COMMENT.sub("", code).rstrip()
    if function := re.match(r"(?:INLINE|SELDOM)\b[^(]*?(\w+\()", code):
        return [function[1]]
    constants = re.match(r"(?:typedef )?enum \{([^(]*)\}", code)
    names = re.findall(r"(?:^|,)\s*(\w+)", constants[1]) if constants else []
    return names + re.findall(r"\Atypedef.*\} (\w+);", code, re.DOTALL)


def snippets_of(path: Path, macros: dict[str, Macro], seen: set[Path]) -> Iterator[Snippet]:
    seen.add(path)
    is_wanted = path.parent in WANTED
    for comment, code in items_of(path):
        if include := re.match(r'#include "(.*)"', code):
            included = ROOT / include[1] if (ROOT / include[1]).exists() else ROOT / "include" / include[1]
            if included.exists() and (included not in seen or included.suffix == ".inc"):
                yield from snippets_of(included, macros, seen)
        elif code.startswith("#undef"):
            macros.pop(code.split()[1], None)
        elif define := DEFINE.match(code.replace("\\\n", "")):
            name, parameters = define[1], re.findall(r"\w+", define[2]) if define[2] else None
            if name in TEMPLATE or (parameters and parameters[0] == "X"):
                macros[name] = Macro(parameters, " ".join(define[3].split()))
            elif is_wanted and name != "INLINE":
                yield Snippet([name], comment + code, is_wanted=False)
        elif names := names_of(text := expanded(code, macros)):
            yield Snippet(names, comment + text, is_wanted and text.startswith("INLINE"))
        elif is_wanted and code.startswith(("INLINE", "SELDOM")):
            sys.exit(f"{path}: this function's name cannot be found:\n{code}")


def row_functions(macros: dict[str, Macro], table: str, prefix: str, suffix: str) -> Iterator[Snippet]:
    real, libm, total = TYPES[suffix]
    result = real if prefix == "formula" else total
    typed = {
        "real": Macro(None, real),
        "F": Macro(["name"], f"name##_{suffix}"),
        "LIBM": Macro(["name"], f"name##{libm}"),
    }
    rows = expanded(f"{suffix.upper()}_{table}(ROW)", {**macros, **typed})
    for row in re.finditer(r"\bROW\(", rows):
        name, *_, inputs, expression = split_arguments(rows, row.end() - 1)[0]
        names = re.findall(r"\w+", inputs)
        unused = "".join(f"    (void){x};\n" for x in names if x not in TOKEN.findall(expression))
        parameters, function = ", ".join(f"{real} {x}" for x in names), f"{prefix}_{name}_{suffix}("
        text = (
            f"INLINE {result} {function}{parameters}) {{\n{unused}    return ({result})({expression});\n}}\n"
        )
        yield Snippet([function], text, is_wanted=True)


def all_snippets(seen: set[Path]) -> list[Snippet]:
    macros: dict[str, Macro] = {}
    snippets = list(snippets_of(START, macros, seen))
    for suffix in TYPES:
        snippets += row_functions(macros, "FORMULAS", "formula", suffix)
        snippets += row_functions(macros, "REDUCTIONS", "term", suffix)
    return snippets


def needs_of(snippets: list[Snippet]) -> list[list[int]]:
    """For each snippet, the earlier ones that it names."""
    places = {name: place for place, snippet in reversed(list(enumerate(snippets))) for name in snippet.names}
    needs = []
    for place, snippet in enumerate(snippets):
        words = map("".join, re.findall(r"(\w+)\s*(\(?)", COMMENT.sub("", snippet.text)))
        named = {places.get(word, places.get(word.rstrip("("), place)) for word in words}
        needs.append(sorted(other for other in named if other < place))
    return needs


def without_unwanted(snippets: list[Snippet]) -> list[Snippet]:
    kept = {place for place, snippet in enumerate(snippets) if snippet.is_wanted}
    for place, needs in reversed(list(enumerate(needs_of(snippets)))):
        if place in kept:
            kept.update(needs)
    return [snippets[place] for place in sorted(kept)]


def literal(text: str) -> str:
    lines = text.replace("\\", "\\\\").replace('"', '\\"').replace("?", "\\?").splitlines()
    return "\n     ".join(f'"{line}\\n"' for line in lines)


def main() -> None:
    seen = set(PREAMBLE)
    snippets = without_unwanted(all_snippets(seen))
    names = sorted((name, place) for place, snippet in enumerate(snippets) for name in snippet.names)
    code = '/* Written by scripts/snippets.py. */\n#include "plan/export/snippets.h"\n\n'
    code += "static const snippet all_snippets[] = {\n"
    for place, needs in enumerate(needs_of(snippets)):
        listed = ", ".join(map(str, [*needs, -1]))
        code += f"    {{{literal(snippets[place].text)},\n     (const short[]){{{listed}}}}},\n"
    code += "};\n\nstatic const snippet_name all_snippet_names[] = {\n"
    code += "".join(f'    {{"{name}", {place}}},\n' for name, place in names)
    preamble = ", ".join(literal(path.read_text(encoding="utf-8") + "\n") for path in PREAMBLE)
    code += f"}};\n\nconst snippet_table tpn_snippets = {{\n     {{{preamble}}},\n"
    code += f"    all_snippets, all_snippet_names, {len(snippets)}, {len(names)}}};\n"
    output, depfile = sys.argv[1:]
    Path(output).write_text(code, encoding="utf-8")
    read = " ".join(path.as_posix().replace(" ", "\\ ") for path in sorted(seen))
    Path(depfile).write_text(f"{output}: {read}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
