"""Runs the training examples as a user would, on small files: training.py PROGRAMS_FOLDER [TEST_CLASS]..."""

import array
import json
import random
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAMS = Path(sys.argv.pop(1)).resolve()


def weights_in(path):
    """A checkpoint's parameters."""
    content = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    header = json.loads(content[8:start])
    spans = [
        header[name]["data_offsets"]
        for name in sorted(header)
        if name.endswith(("weight", "bias")) and not name.startswith("tapeline.")
    ]
    return array.array("f", b"".join(content[start + first : start + end] for first, end in spans))


class Example(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def write_images(self, count):
        """Each class is a bright row in noise."""
        draw = random.Random(0)
        labels = bytes(draw.randrange(10) for _ in range(count))
        images = bytes(
            255 if i // 56 == label else draw.randrange(99) for label in labels for i in range(784)
        )
        for part in ("train", "t10k"):
            (self.folder / f"{part}-images-idx3-ubyte").write_bytes(
                struct.pack(">4I", 0x803, count, 28, 28) + images
            )
            (self.folder / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, count) + labels)

    def run_program(self, name, *arguments, launcher=(), status=0):
        command = [*launcher, PROGRAMS / name, *arguments]
        result = subprocess.run(command, cwd=self.folder, capture_output=True, errors="replace", check=False)
        self.assertEqual(result.returncode, status, result.stderr)
        return result.stderr if status else result.stdout

    def assert_resumes(self, name, *arguments, duration, launcher=()):
        """The seed is not given again: the checkpoint has it."""
        for flags in (
            (duration, "3", "--seed=5", "--save=whole"),
            (duration, "1", "--seed=5", "--save=parts"),
            (duration, "3", "--resume=parts", "--save=parts"),
            (duration, "3", "--resume=parts", "--save=copy"),
        ):
            self.run_program(name, *arguments, *flags, launcher=launcher)
        for saved in ("parts", "copy"):
            self.assertTrue((self.folder / "whole").read_bytes() == (self.folder / saved).read_bytes())

    def assert_mixed_precision_is_near(self, name, *arguments, moved):
        """It must change the weights, by far less than the `moved` that training may."""
        self.run_program(name, *arguments, "--save=float32")
        self.run_program(name, *arguments, "--mixed-precision", "--save=mixed")
        exact, mixed = weights_in(self.folder / "float32"), weights_in(self.folder / "mixed")
        distance = sum(abs(a - b) for a, b in zip(exact, mixed, strict=True)) / len(exact)
        self.assertTrue(0 < distance < moved / 10, distance)


class FashionMnist(Example):
    def test_each_model_learns_in_mixed_precision(self):
        self.write_images(130)
        for model, epochs in (("mlp", "3"), ("cnn", "2")):
            flags = ("--data=.", "--model", model)
            self.assert_mixed_precision_is_near("fashion_mnist", *flags, "--epochs", epochs, moved=6e-3)
            output = self.run_program("fashion_mnist", *flags, "--mixed-precision", "--epochs=10")
            self.assertRegex(output, r"test accuracy: (100|9\d)\.")

    def test_each_model_learns_and_resumes_with_the_same_bits(self):
        self.write_images(300)
        for model in ("mlp", "cnn"):
            self.assert_resumes("fashion_mnist", "--data=.", "--model", model, duration="--epochs")
            output = self.run_program(
                "fashion_mnist", "--data=.", "--model", model, "--resume=whole", "--epochs=6"
            )
            self.assertRegex(output, r"(?s)^epoch 4/6.*test accuracy: (100|9\d)\.")

    def test_bad_input_is_named(self):
        self.write_images(1)
        self.run_program("fashion_mnist", "--data=.", "--epochs=1", "--save=mlp")
        for flags, words in (
            (["--model=rnn"], "mlp|cnn"),
            (["--model=cnn", "--resume=mlp"], "conv1"),
            (["--resume=absent"], "absent"),
            (["--save=absent/file"], "cannot save to absent/file"),
            (["--save=t10k-labels-idx1-ubyte"], "not a checkpoint"),
        ):
            self.assertIn(words, self.run_program("fashion_mnist", "--data=.", *flags, status=1))


class CharGpt(Example):
    TEXT = "one, two,\nthree.\n" * 8

    def test_it_resumes_with_the_same_bits(self):
        (self.folder / "text").write_text(self.TEXT)
        self.assert_resumes("char_gpt", "text", "--length=1", duration="--steps")
        unseeded, same, other = (
            self.run_program("char_gpt", "text", "--resume=whole", "--steps=3", "--length=20", *seed)
            for seed in ([], ["--seed=5"], ["--seed=6"])
        )
        self.assertEqual(unseeded, same)
        self.assertEqual(unseeded, self.run_program("char_gpt", "--resume=whole", "--length=20"))
        self.assertNotEqual(unseeded, other)

    def test_mixed_precision_stays_near_float32(self):
        (self.folder / "text").write_text(self.TEXT)
        self.assert_mixed_precision_is_near("char_gpt", "text", "--steps=3", "--length=1", moved=2.4e-4)

    def test_a_mark_and_crlf_change_nothing(self):
        (self.folder / "plain").write_text(self.TEXT)
        (self.folder / "windows").write_text(self.TEXT, encoding="utf-8-sig", newline="\r\n")
        for name in ("plain", "windows"):
            output = self.run_program(
                "char_gpt", name, "--steps=1", "--length=3", "--prompt", self.TEXT, f"--save={name}.out"
            )
            self.assertIn(self.TEXT, output)
        self.assertTrue(
            (self.folder / "plain.out").read_bytes() == (self.folder / "windows.out").read_bytes()
        )

    def test_bad_input_is_named(self):
        (self.folder / "short").write_text("x" * 79)
        (self.folder / "wide").write_text(self.TEXT, encoding="utf-16")
        for flags, words in (
            ([], "FILE"),
            (["absent"], "absent"),
            (["."], "not a plain file"),
            (["short"], "too short"),
            (["wide"], "UTF-16"),
            (["short", "wide"], "wide"),
            (["short", "--save=short"], "not a checkpoint"),
            (["short", "--temperature=-1"], "--temperature"),
        ):
            self.assertIn(words, self.run_program("char_gpt", *flags, status=1))


class DataParallel(Example):
    LOCAL = ("--mca", "btl", "self,vader", "--mca", "pml", "ob1", "--mca", "oob_tcp_if_include", "lo")

    def mpirun(self, ranks):
        return ("mpirun", "--allow-run-as-root", "--oversubscribe", *self.LOCAL, "-n", str(ranks))

    def test_two_ranks_match_one_with_the_doubled_batch(self):
        """The last batch has 3 rows, which the ranks share unevenly, or 1, which leaves a rank idle."""
        for count in (99, 97):
            self.write_images(count)
            for ranks in (1, 2):
                flags = ("--data=.", "--epochs=2", f"--batch={16 // ranks}", f"--save={ranks}")
                self.assertNotIn(
                    "nan", self.run_program("data_parallel", *flags, launcher=self.mpirun(ranks))
                )
            one, two = weights_in(self.folder / "1"), weights_in(self.folder / "2")
            self.assertEqual(len(one), 785 * 256 + 257 * 10)
            # A step moves a weight by about 1e-3. Adam magnifies the rounding of a gradient near zero.
            self.assertLess(sum(abs(a - b) for a, b in zip(one, two, strict=True)) / len(one), 1e-7)

    def test_it_resumes_with_the_same_bits(self):
        self.write_images(40)
        self.assert_resumes(
            "data_parallel", "--data=.", "--batch=8", duration="--epochs", launcher=self.mpirun(2)
        )


if __name__ == "__main__":
    unittest.main()
