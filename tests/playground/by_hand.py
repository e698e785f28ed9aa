"""Lesson 0 passes with the tutorial's answer, and its check names each slip in that answer.

usage: by_hand.py BUILD_FOLDER
"""

import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LESSONS = ROOT / "examples/tutorial"
BUILD = Path(sys.argv.pop(1)).resolve()


def answered():
    details = re.search(r"<details>.*?</details>", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)[0]
    rules, walk = re.findall(r"```c\n(.*?)```", details, re.DOTALL)
    source = (LESSONS / "0_by_hand.c").read_text()
    source = re.sub(r"case SUBTRACT:.*?break;", rules, source, flags=re.DOTALL)
    return re.sub(r"/\* Your turn: apply.*", walk, source)


def run(source):
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "lesson"
        includes = [f"-I{LESSONS}", f"-I{ROOT / 'include'}"]
        link = [f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-ltapeline", "-lm"]
        command = ["cc", *includes, LESSONS / "by_hand/check.c", "-xc", "-", *link, "-o", program]
        subprocess.run(command, input=source, text=True, check=True)
        return subprocess.run([program], stdout=subprocess.PIPE, text=True, check=False)


class ByHand(unittest.TestCase):
    def test_the_answer_passes(self):
        result = run(answered())
        self.assertEqual(result.returncode, 0, result.stdout)
        self.assertIn("dloss/dw = 20, dloss/db = 10", result.stdout)

    def test_a_slip_is_blamed_on_its_op_alone(self):
        for right, wrong, verdict in [
            ("b->gradient -= g;", "b->gradient += g;", "subtract .* b has 1, .* -1; check the slope"),
            ("+= g * b->value", "= g * b->value", r"multiply .* add with \+="),
            ("g * y->value / b->value", "g * a->value / b->value", "divide .* b has"),
            ("g * cos(a->value)", "cos(a->value)", "sine .* multiply the slope by g"),
            ("+= g * y->value", "+= g * a->value", "exponential .* check the slope"),
            ("a->value > 0 ? g", "a->value >= 0 ? g", "relu .* at 0"),
            ("a->value > 0 ? g", "a->value > 0 ? fmax(g, 0)", "relu .* whatever its sign"),
            ("int i = (int)(loss - tape); i >= 0; i--", "int i = 0; i < count; i++", "the walk"),
        ]:
            with self.subTest(wrong):
                result = run(answered().replace(right, wrong))
                blamed = [line for line in result.stdout.splitlines() if "WRONG" in line]
                self.assertEqual((result.returncode, len(blamed)), (1, 1), result.stdout)
                self.assertRegex(blamed[0], f"^{verdict}")


if __name__ == "__main__":
    unittest.main()
