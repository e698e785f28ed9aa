"""Runs examples/image_classifier as a user would, on a tiny model and pictures that it makes.

Usage: image_classifier.py PROGRAM [DEVICE]
"""

import json
import math
import os
import random
import shutil
import struct
import subprocess
import sys
import tempfile
import unittest
import zlib
from pathlib import Path

PROGRAM, DEVICE = Path(sys.argv[1]).resolve(), (sys.argv[2:] or ["cpu"])[0]
CHANNELS, SIDE = 8, 32
CONFIG = {
    "architecture": "resnet18",
    "num_classes": 5,
    "model_args": {"layers": [1] * 4, "channels": [CHANNELS] * 4},
    "pretrained_cfg": {"input_size": [3, SIDE, SIDE], "crop_pct": 0.9},
}
COLOURS = {"blue": (30, 30, 220), "green": (30, 220, 30), "rosé": (220, 30, 90)}


def model_shapes():
    convolutions = [("conv1", "bn1", [64, 3, 7, 7])]
    for stage, given in enumerate([64, CHANNELS, CHANNELS, CHANNELS], 1):
        block = f"layer{stage}.0"
        convolutions += [
            (f"{block}.conv1", f"{block}.bn1", [CHANNELS, given, 3, 3]),
            (f"{block}.conv2", f"{block}.bn2", [CHANNELS, CHANNELS, 3, 3]),
            (f"{block}.downsample.0", f"{block}.downsample.1", [CHANNELS, given, 1, 1]),
        ]
    shapes = {"fc.weight": [5, CHANNELS], "fc.bias": [5]}
    for conv, norm, shape in convolutions:
        shapes |= {f"{conv}.weight": shape, f"{norm}.num_batches_tracked": []}
        shapes |= {f"{norm}.{part}": shape[:1] for part in ("weight", "bias", "running_mean", "running_var")}
    return shapes


def write_weights(path, shapes):
    draw, header, data = random.Random(0), {}, b""
    for name, shape in shapes.items():
        count = math.prod(shape)
        if len(shape) > 1:
            values = [draw.gauss(0, math.sqrt(shape[0] / count)) for _ in range(count)]
        else:
            values = [name.endswith(("weight", "var"))] * count
        content = struct.pack(f"<{count}f" if shape else "<q", *values)
        header[name] = {
            "dtype": "F32" if shape else "I64",
            "shape": shape,
            "data_offsets": [len(data), len(data) + len(content)],
        }
        data += content
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def read_weights(path):
    content = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    spans = {name: entry.get("data_offsets") for name, entry in json.loads(content[8:start]).items()}
    return {name: content[start + span[0] : start + span[1]] for name, span in spans.items() if span}


def png(rows, depth=8):
    """A pixel is a tuple of bytes: grey, grey and alpha, RGB or RGBA."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    kind = {1: 0, 2: 4, 3: 2, 4: 6}[len(rows[0][0])]
    lines = b"".join(
        b"\0" + bytes(value for pixel in row for value in pixel for _ in range(depth // 8)) for row in rows
    )
    header = struct.pack(">2I5B", len(rows[0]), len(rows), depth, kind, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", zlib.compress(lines))
        + chunk(b"IEND", b"")
    )


def jpeg(blocks, exif=b""):
    """A grey picture of flat blocks of 8 by 8 pixels, whose values are given row by row."""

    def segment(marker, data):
        return struct.pack(">2BH", 0xFF, marker, len(data) + 2) + data

    bits, before = "", 128
    for value in (value for row in blocks for value in row):
        step, before = value - before, value
        size = abs(step).bit_length()
        digits = format(step if step > 0 else step + 2**size - 1, f"0{size}b") if size else ""
        bits += format(size, "04b") + digits + "0"
    bits += "1" * (-len(bits) % 8)
    scan = int(bits, 2).to_bytes(len(bits) // 8, "big").replace(b"\xff", b"\xff\0")
    segments = [
        segment(0xE1, b"Exif\0\0" + exif) if exif else b"",
        segment(0xDB, bytes([0, *[8] * 64])),
        segment(0xC0, struct.pack(">B2H4B", 8, 8 * len(blocks), 8 * len(blocks[0]), 1, 1, 0x11, 0)),
        segment(0xC4, bytes([0x00, 0, 0, 0, 12, *[0] * 12, *range(12)])),  # a step's size takes 4 bits
        segment(0xC4, bytes([0x10, 1, *[0] * 15, 0])),  # and the end of a block 1
        segment(0xDA, bytes([1, 1, 0, 0, 63, 0])),
    ]
    return b"\xff\xd8" + b"".join(segments) + scan + b"\xff\xd9"


def speckled(colour, draw):
    width, height = draw.randrange(8, 50), draw.randrange(8, 50)
    return png([[[c + draw.randint(-30, 30) for c in colour] for _ in range(width)] for _ in range(height)])


class ImageClassifier(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.write("model/config.json", json.dumps(CONFIG).encode())
        write_weights(self.folder / "model/model.safetensors", model_shapes())
        draw = random.Random(0)
        for name, colour in COLOURS.items():
            for i in range(10):
                self.write(f"pictures/{name}/{i}.png", speckled(colour, draw))
            self.write(f"new/{name}.png", speckled(colour, draw))

    def write(self, name, content):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(content)

    def run_program(self, *arguments, status=0):
        command = [PROGRAM, *arguments, "--device", DEVICE]
        result = subprocess.run(
            command, cwd=self.folder, capture_output=True, encoding="utf-8", errors="replace", check=False
        )
        self.assertEqual(result.returncode, status, result.stderr)
        return result

    def tune(self, *flags):
        return self.run_program("model", "pictures", "--batch=8", "--epochs=1", *flags)

    def refuses(self, words, *arguments):
        self.assertIn(words, self.run_program(*arguments, status=1).stderr)

    def saved(self, folder):
        return read_weights(self.folder / folder / "model.safetensors")

    def tuned_with(self, content):
        """The weights after learning from this file too, which depend on all of its pixels."""
        self.write("pictures/blue/0.png", content)
        self.assertEqual(self.tune("--save=tuned").stderr, "")
        return self.saved("tuned")

    def test_it_learns_saves_and_names_new_pictures(self):
        output = self.tune("--epochs=20", "--rate=1e-3", "--save=tuned", "--classify=new").stdout
        self.assertIn("3 classes, with 24 pictures to learn from and 6 held out", output)
        self.assertIn("held-out accuracy: 100.00% (6 of 6)", output)
        named = self.run_program("tuned", "--classify=new").stdout
        self.assertRegex(named, "".join(rf"new/{name}.png: {name} \(\d+\.\d%\)\n" for name in COLOURS))
        self.assertTrue(output.endswith(named))
        self.assertRegex(
            self.run_program("model", "--classify=new/blue.png").stdout, r"^new/blue.png: class \d "
        )

    def test_it_resumes_with_the_same_bits(self):
        flags = ["--seed=5", "--size=40", "--rate=3e-4", "--hold-out=30"]
        self.tune("--epochs=3", *flags, "--save=whole")
        self.tune(*flags, "--save=parts")
        going_on = ["model", "pictures", "--resume=parts", "--save=parts"]
        self.refuses("stay as they were", *going_on, "--hold-out=50")
        self.refuses("stay as they were", *going_on, "--head-only")
        self.assertIn("epoch 2/3", self.run_program(*going_on).stdout)
        for name, read in (("config.json", Path.read_text), ("checkpoint.safetensors", read_weights)):
            self.assertTrue(read(self.folder / "whole" / name) == read(self.folder / "parts" / name), name)
        self.assertTrue(self.saved("whole") == self.saved("parts"))
        self.refuses("3 epochs already", "model", "pictures", "--resume=parts", "--epochs=3")
        (self.folder / "pictures/blue").rename(self.folder / "pictures/azure")
        self.refuses("other classes", "model", "pictures", "--resume=parts", "--epochs=4")

    def test_head_only_leaves_the_rest_as_it_was(self):
        self.assertNotIn("accuracy", self.tune("--head-only", "--hold-out=0", "--save=tuned").stdout)
        self.assertNotIn("accuracy", self.tune("--epochs=2", "--resume=tuned", "--save=tuned").stdout)
        state = read_weights(self.folder / "tuned/checkpoint.safetensors")
        self.assertEqual([name for name in state if "optimizer" in name and "conv" in name], [])
        before, after = self.saved("model"), self.saved("tuned")
        self.assertEqual({name for name in before if before[name] != after[name]}, {"fc.weight", "fc.bias"})

    def test_a_picture_is_the_same_however_it_is_stored(self):
        blocks = [[20, 255, 90], [160, 60, 255]]
        grey = [[value for value in row for _ in range(8)] for row in blocks for _ in range(8)]
        want = self.tuned_with(png([[[v] * 3 for v in row] for row in grey]))
        for name, content in {
            "grey": png([[[v] for v in row] for row in grey]),
            "16 bits": png([[[v] for v in row] for row in grey], depth=16),
            "RGBA, transparent for white": png(
                [[[0] * 4 if v == 255 else [v, v, v, 255] for v in row] for row in grey]
            ),
            "JPEG under another name": jpeg(blocks),
            "JPEG with a broken tag": jpeg(blocks, b"MM\0*\xff\xff\xff\xff"),
        }.items():
            self.assertTrue(self.tuned_with(content) == want, name)
        self.assertFalse(self.tuned_with(jpeg(blocks[::-1])) == want)

        columns = [*zip(*blocks, strict=True)]
        for orientation, stored, order in (
            (3, [row[::-1] for row in blocks[::-1]], "<"),
            (6, columns[::-1], ">"),
        ):
            exif = (b"II" if order == "<" else b"MM") + struct.pack(
                f"{order}HIH2HI2HI", 42, 8, 1, 0x112, 3, 1, orientation, 0, 0
            )
            self.assertTrue(self.tuned_with(jpeg(stored, exif)) == want, orientation)

    def test_what_is_no_picture_is_skipped_with_a_note(self):
        self.tune("--save=clean")
        pictures = self.folder / "pictures"
        whole = (pictures / "green/0.png").read_bytes()
        (pictures / "green/0.png").rename(pictures / "green/0.PNG")
        (pictures / "green/more").mkdir()
        (pictures / "green/9.png").rename(pictures / "green/more/IMG 9.JPG")
        self.write("pictures/.thumbnails/0.png", whole)
        skipped = {
            "blue/notes.txt": b"some notes",
            "blue/empty.jpg": b"",
            "blue/cut.png": whole[: len(whole) // 2],
            "stray.png": whole,
            "blue/deep.pgm": b"P5\n300 300\n65535\n" + bytes(2 * 300 * 300),
        }
        skipped |= {"blue/cut.jpg": jpeg([[0, 255] * 20] * 20)[:400], "none/.DS_Store": b"\0\0\0\1Bud1"}
        for name, content in skipped.items():
            self.write(f"pictures/{name}", content)
        os.mkfifo(pictures / "blue/pipe")
        (pictures / "blue/circle").symlink_to(".")
        (pictures / "blue/lost.png").symlink_to("absent")
        notes = self.tune("--save=untidy").stderr
        for name in [*skipped, "none", "blue/pipe", "blue/circle", "blue/lost.png"]:
            self.assertIn(f"note: skipped pictures/{name}: ", notes)
        self.assertTrue(self.saved("untidy") == self.saved("clean"))
        self.assertEqual(self.run_program("clean", "--classify=pictures/blue").stdout.count("\n"), 10)

    def test_a_bad_model_is_refused_by_name_before_anything_is_saved(self):
        arguments = ("model", "pictures", "--save=tuned")
        shapes = model_shapes()
        for words, changed in {
            "layer2.0.bn1.running_var": {
                name: shape for name, shape in shapes.items() if name != "layer2.0.bn1.running_var"
            },
            "layer3.0.conv2.weight": shapes | {"layer3.0.conv2.weight": [CHANNELS, CHANNELS, 1, 1]},
            "deeper network": shapes | {"layer1.1.conv1.weight": [1]},
        }.items():
            write_weights(self.folder / "model/model.safetensors", changed)
            self.refuses(words, *arguments)
        (self.folder / "model/model.safetensors").unlink()
        self.refuses("model.safetensors", *arguments)
        for words, change in {
            "vit_base_patch16_224": {"architecture": "vit_base_patch16_224"},
            "stem_type": {"model_args": {"stem_type": "deep"}},
            "layers": {"model_args": {"layers": [1, 1]}},
            "global_pool": {"global_pool": "max"},
            "label_names": {"label_names": ["one"]},
            "pretrained_cfg": {"pretrained_cfg": None},
            "input_size": {"pretrained_cfg": {"input_size": [1, 8, 8]}},
            "lanczos": {"pretrained_cfg": {"interpolation": "lanczos"}},
            "std": {"pretrained_cfg": {"std": [1, 0, 1]}},
        }.items():
            self.write("model/config.json", json.dumps(CONFIG | change).encode())
            self.refuses(words, *arguments)
        (self.folder / "model/config.json").unlink()
        self.refuses("config.json", *arguments)
        self.assertFalse((self.folder / "tuned").exists())

    def test_bad_requests_are_refused_by_name(self):
        self.assertIn("--classify", self.run_program("--help").stdout)
        self.refuses("PICTURES", "model")
        for flag in ("save=tuned", "epochs=2", "batch=16", "rate=0.1", "hold-out=0", "head-only", "seed=3"):
            self.refuses("is for training, which needs PICTURES", "model", "--classify=new", f"--{flag}")
        self.refuses("absent", "model", "absent")
        self.refuses("absent.png", "model", "pictures", "--classify=absent.png")
        self.refuses("not a picture", "model", "--classify=model/config.json")
        self.refuses("no pictures", "model", "--classify=model")
        self.refuses("no subfolders", "model", "new")
        self.refuses("--hold-out", "model", "pictures", "--hold-out=100")
        self.refuses("will not replace", "model", "pictures", "--save=model")
        self.refuses("--rate", "model", "pictures", "--rate=1e30")
        self.refuses("--rate", "model", "pictures", "--rate=1e30", "--epochs=1", "--batch=99", "--save=tuned")
        self.assertEqual(list((self.folder / "tuned").iterdir()), [])
        for name in ("green", "rosé"):
            shutil.rmtree(self.folder / "pictures" / name)
        self.refuses("at least two", "model", "pictures")


unittest.main(argv=sys.argv[:1])
