"""The shared library through ctypes, with its types and signatures read from the headers.

`tpn.add(a, b)` calls tpn_add, and raises the context's error. TPN_LIBRARY names the library's file.
"""

import ctypes
import os
import re
import shlex
import subprocess
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[2]
DEVICE = os.environ.get("TPN_DEVICE", "cpu")
DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
DTYPES += [torch.int64, torch.int32, torch.uint8, torch.bool]

types = {
    "void": None,
    "bool": ctypes.c_bool,
    "_Bool": ctypes.c_bool,
    "char": ctypes.c_char,
    "unsigned": ctypes.c_uint,
    "int": ctypes.c_int,
    "int32_t": ctypes.c_int32,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "size_t": ctypes.c_size_t,
    "int64_t": ctypes.c_int64,
    "uint32_t": ctypes.c_uint32,
    "uint64_t": ctypes.c_uint64,
    "tpn_device": ctypes.c_int,
    "tpn_dtype": ctypes.c_int,
    "tpn_status": ctypes.c_int,
}


def declared(text):
    """The name and type in a declaration such as `const char *name` or `int axis[8]`."""
    base, name, *length = (word for word in re.findall(r"\w+", text) if word != "const")
    if "*" not in text:
        return name, types[base] * int(length[0]) if length else types[base]
    if text.count("*") > 1 or not types.get(base):
        return name, ctypes.c_void_p
    return name, ctypes.c_char_p if base == "char" else ctypes.POINTER(types[base])


def fields(body):
    for statement in body.split(";")[:-1]:
        first, *others = statement.split(",")
        base = re.search(r"\b(?!const\b)\w+", first)[0]
        yield from map(declared, [first, *(f"{base} {other}" for other in others)])


def bind(library):
    compiler = shlex.split(os.environ.get("CC", "cc"))
    header = subprocess.check_output([*compiler, "-E", "-P", ROOT / "include/tapeline.h"], text=True)
    header = re.sub(r"\w+[\s*]*\(\*(\w+)\)\([^)]*\)", r"void *\1", header)  # pointers to functions
    for name in re.findall(r"typedef enum \{[^}]*\} (tpn_\w+);", header):
        types[name] = ctypes.c_int
    for body, name in re.findall(r"typedef struct \{([^}]*)\} (tpn_\w+);", header):
        types[name] = type(name, (ctypes.Structure,), {"_fields_": list(fields(body))})
    for known, name in re.findall(r"typedef (tpn_\w+) (tpn_\w+);", header):
        types[name] = types[known]
    for head, parameters in re.findall(r"\)\)\)? ((?:const )?\w+ \**tpn_\w+)\(([^)]*)\);", header):
        name, result = declared(head)
        if function := getattr(library, name, None):
            function.restype = result
            function.argtypes = [declared(p)[1] for p in parameters.split(",") if p != "void"]
    return library


class Tapeline:
    def __init__(self):
        self.library = bind(ctypes.CDLL(os.environ["TPN_LIBRARY"]))
        self.ctx = self.library.tpn_open(struct("config", device=["cpu", "cuda"].index(DEVICE)))
        self.called = set()

    def __getattr__(self, name):
        def call(*arguments):
            self.called.add(name)
            result = getattr(self.library, f"tpn_{name}")(*arguments)
            if message := self.library.tpn_error_message(self.ctx):
                self.library.tpn_clear_error(self.ctx)
                raise RuntimeError(message.decode())
            return result

        return call


def struct(name, *values, **named):
    return types[f"tpn_{name}"](*values, **named)


def shape(*dims):
    return struct("shape", len(dims), dims)


def axes(*axis, keep=False):
    """All of them if none is named."""
    return struct("axes", len(axis) or -1, axis, keep)


def array(*tensors):
    return (types["tpn_tensor"] * len(tensors))(*tensors)


def to_tapeline(t):
    t = t.detach().contiguous()
    return getattr(tpn, "from")(tpn.ctx, DTYPES.index(t.dtype), shape(*t.shape), t.data_ptr())


def to_torch(handle):
    size = tpn.shape_of(handle)
    t = torch.empty(size.dim[: size.rank], dtype=DTYPES[tpn.dtype_of(handle)])
    tpn.read(handle, t.data_ptr(), t.nbytes)
    return t


tpn = Tapeline()
NONE = struct("tensor")
