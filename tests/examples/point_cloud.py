"""Runs the point cloud example as a user would: point_cloud.py PROGRAM"""

import math
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

PROGRAM = Path(sys.argv.pop(1)).resolve()


def strokes_in(path):
    """The points of each stroke of an SVG path, in pixels."""
    return [
        [(float(x), float(y)) for x, y in re.findall(r"([\d.]+) ([\d.]+)", stroke)]
        for stroke in path.get("d").split("M")[1:]
    ]


def farthest(points, others):
    return max(min(math.dist(point, other) for other in others) for point in points)


class PointCloud(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        with tempfile.TemporaryDirectory() as folder:
            cls.output = subprocess.check_output([PROGRAM], cwd=folder, text=True)
            cls.svg = ElementTree.parse(Path(folder) / "point_cloud.svg").getroot()

    def test_the_distance_falls_to_almost_nothing(self):
        distances = [float(word) for word in re.findall(r"distance (\S+)", self.output)]
        self.assertEqual(distances, sorted(distances, reverse=True))
        self.assertGreater(distances[0], 0.4)
        self.assertLess(abs(distances[-1]), 1e-4)

    def test_the_picture_shows_every_point_travel_to_the_heart(self):
        series = [strokes_in(element) for element in self.svg if element.get("stroke-width")]
        paths, (target,), starts, ends = series[:4]
        self.assertEqual([len(path) for path in paths], [501] * 100)  # a NaN would cut one short
        self.assertEqual([path[:1] for path in paths], starts)
        self.assertEqual([path[-1:] for path in paths], ends)
        starts, ends = [path[0] for path in paths], [path[-1] for path in paths]
        self.assertGreater(farthest(starts, target), 100)
        self.assertLess(max(farthest(ends, target), farthest(target, ends)), 8)

    @unittest.skipUnless(Path("/dev/full").exists(), "needs /dev/full")
    def test_lost_output_is_an_error(self):
        with tempfile.TemporaryDirectory() as folder, Path("/dev/full").open("w") as full:
            result = subprocess.run([PROGRAM], cwd=folder, stdout=full, stderr=subprocess.PIPE, check=False)
        self.assertEqual(result.returncode, 1)
        self.assertIn(b"could not write", result.stderr)


if __name__ == "__main__":
    unittest.main()
