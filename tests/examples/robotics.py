"""Runs the robotics examples as a user would: robotics.py CALIBRATE CARTPOLE"""

import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

CALIBRATE, CARTPOLE = (Path(sys.argv.pop(1)).resolve() for _ in range(2))


def numbers(pattern, text):
    return [float(word) for word in re.findall(pattern, text, re.MULTILINE)]


class Robotics(unittest.TestCase):
    def run_example(self, program, *flags):
        with tempfile.TemporaryDirectory() as folder:
            output = subprocess.check_output([program, *flags], cwd=folder, text=True)
            svg = ElementTree.parse(Path(folder, f"{program.name}.svg")).getroot()
        self.assertGreaterEqual(sum(bool(element.get("stroke-width")) for element in svg), 3)
        return output

    def test_the_camera_is_found_down_to_the_noise(self):
        for seed in range(4):
            output = self.run_example(CALIBRATE, f"--seed={seed}")
            self.assertGreater(numbers(r"^step.*error +(\S+)", output)[0], 20)
            self.assertAlmostEqual(numbers(r"^error (\S+)", output)[0], 0.29, delta=0.02)

    def test_without_noise_it_is_found_exactly(self):
        output = self.run_example(CALIBRATE, "--noise=0", "--views=4")
        self.assertEqual(numbers(r"(\S+), and truly", output), numbers(r"truly +(\S+)", output))

    def test_the_pole_ends_upright(self):
        output = self.run_example(CARTPOLE)
        costs = numbers(r"cost +(\S+)", output)
        self.assertEqual(costs, sorted(costs, reverse=True))
        self.assertLess(numbers(r"pole is (\S+)", output)[0], 0.1)

    def test_help_and_a_bad_flag(self):
        for program in (CALIBRATE, CARTPOLE):
            self.assertIn("--plot", subprocess.check_output([program, "--help"], text=True))
        result = subprocess.run([CALIBRATE, "--views=2"], capture_output=True, text=True, check=False)
        self.assertEqual(result.returncode, 1)
        self.assertIn("3 or more", result.stderr)


if __name__ == "__main__":
    unittest.main()
