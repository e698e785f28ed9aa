"""Makes the playground's one page from its parts.

usage: assemble.py ENGINE.wasm PAGE.html

esbuild bundles page/ with the libraries of Debian's packages. The page may run only those bundles.
"""

import base64
import gzip
import hashlib
import html
import os
import re
import string
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
DEBIAN_MODULES = "/usr/share/nodejs"
LICENCES = {
    "Tapeline": HERE.parent / "LICENSE",
    "CodeMirror": Path("/usr/share/doc/libjs-codemirror/copyright"),
    "dagre": Path("/usr/share/doc/node-dagre-layout/copyright"),
    "graphlib": Path("/usr/share/doc/node-graphlibrary/copyright"),
    "Lodash": Path("/usr/share/doc/node-lodash/copyright"),
    "Emscripten, with its C library": Path("/usr/share/doc/emscripten/copyright"),
}


def bundle(entry: str) -> str:
    command = ["esbuild", str(HERE / "page" / entry), "--bundle", "--minify", "--log-level=warning"]
    environment = {**os.environ, "NODE_PATH": DEBIAN_MODULES}
    text = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout.decode()
    if re.search(r"</(script|style)|<!--", text, re.IGNORECASE):
        sys.exit(f"The bundle of {entry} holds text that would end its element in the page.")
    return text


def encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    engine, page = map(Path, sys.argv[1:])
    script = bundle("main.js")
    licences = (f"==== {name} ====\n\n{path.read_text('utf-8')}" for name, path in LICENCES.items())
    text = string.Template((HERE / "page/index.html").read_text("utf-8")).substitute(
        engine=encoded(gzip.compress(engine.read_bytes(), mtime=0)),
        engine_worker=bundle("engine_worker.js"),
        layout_worker=bundle("layout_worker.js"),
        licences=html.escape("\n".join(licences)),
        script=script,
        script_hash=encoded(hashlib.sha256(script.encode()).digest()),
        style=bundle("style.css"),
    )
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
