"""Rotations against SciPy, and with two orders of derivatives against the textbook in 300 digits."""

import functools
import itertools
import math
import unittest

import torch
from binding import to_tapeline, to_torch, tpn
from mpmath import mp
from scipy.spatial.transform import Rotation

mp.dps = 300
STEP = mp.mpf(10) ** -70  # of the central differences
ANGLES = (0, 1e-30, 1e-8, 1e-4, 1e-2, 0.3, 1.6, 2.6, math.pi - 1e-6)
AXIS = (2 / 7, -6 / 7, 3 / 7)

# As a share of the largest element, or of 1 for a derivative that is smaller.
TOLERANCES = {torch.float64: 8e-15, torch.float32: 2.4e-7}

# ---- The textbook. Each formula takes a flat list, and gives one. ----


def hat(w):
    return mp.matrix([[0, -w[2], w[1]], [w[2], 0, -w[0]], [-w[1], w[0], 0]])


def angle_of(w):
    return mp.norm(w) or STEP**2


def left_jacobian(w):
    t = angle_of(w)
    return mp.eye(3) + (1 - mp.cos(t)) / t**2 * hat(w) + (t - mp.sin(t)) / t**3 * hat(w) ** 2


def so3_exp(w):
    return list(mp.eye(3) + hat(w) * left_jacobian(w))


def se3_exp(twist):
    rotation, position = so3_exp(twist[3:]), left_jacobian(twist[3:]) * mp.matrix(twist[:3])
    return [x for i in range(3) for x in (*rotation[3 * i : 3 * i + 3], position[i])] + [0, 0, 0, 1]


def quat_exp(w):
    t = angle_of(w)
    return [mp.cos(t / 2), *(mp.sin(t / 2) / t * x for x in w)]


def quat_log(q):
    size = angle_of(q[1:])
    return [2 * mp.atan2(size, q[0]) / size * x for x in q[1:]]


def so3_log(m):
    skew = [m[7] - m[5], m[2] - m[6], m[3] - m[1]]
    return [mp.atan2(angle_of(skew), m[0] + m[4] + m[8] - 1) / angle_of(skew) * x for x in skew]


def se3_log(pose):
    w = so3_log([*pose[0:3], *pose[4:7], *pose[8:11]])
    return [*mp.lu_solve(left_jacobian(w), mp.matrix(pose[3:12:4])), *w]


def derivative(f, x, by):
    """By the inputs that are listed, one after another."""
    if not by:
        return mp.matrix(f(x))
    ahead, behind = ([v + side * STEP * (i == by[0]) for i, v in enumerate(x)] for side in (1, -1))
    return (derivative(f, ahead, by[1:]) - derivative(f, behind, by[1:])) / (2 * STEP)


def doubles(values):
    return torch.tensor([float(x) for x in values], dtype=torch.float64)


class Textbook(unittest.TestCase):
    def check(self, ours, theirs, x, dtype):
        x = x.to(dtype)
        exact, leaf = [mp.mpf(v) for v in x.tolist()], tpn.variable(to_tapeline(x))
        got, reference = ours(leaf), functools.cache(lambda *by: doubles(derivative(theirs, exact, by)))
        for order in range(3):
            each = itertools.product(range(len(x)), repeat=order)
            want = torch.stack([reference(*sorted(by)) for by in each], -1).flatten()
            margin = TOLERANCES[dtype] * max(want.abs().max().item(), min(order, 1))
            torch.testing.assert_close(to_torch(got).double().flatten(), want, rtol=0, atol=margin)
            got = tpn.jacobian(got, leaf)

    def at_every_angle(self, ours, theirs, make, dtypes=tuple(TOLERANCES)):
        for angle, dtype in itertools.product(ANGLES, dtypes):
            with self.subTest(angle=angle, dtype=dtype):
                self.check(ours, theirs, doubles(make([angle * x for x in AXIS])), dtype)

    def test_exponentials(self):
        self.at_every_angle(tpn.so3_exp, so3_exp, list)
        self.at_every_angle(tpn.quat_exp, quat_exp, list)
        self.at_every_angle(tpn.se3_exp, se3_exp, lambda w: [1, -2, 0.5, *w])

    def test_the_logarithm_of_a_quaternion(self):
        self.at_every_angle(tpn.quat_log, quat_log, quat_exp)

    def test_logarithms_of_matrices(self):
        """A slope has one right value only along rotations, so each matrix is moved by an exponential."""
        for angle, size in itertools.product(ANGLES, (3, 4)):
            exp, log = (so3_exp, so3_log) if size == 3 else (se3_exp, se3_log)
            our_exp, our_log = (tpn.so3_exp, tpn.so3_log) if size == 3 else (tpn.se3_exp, tpn.se3_log)
            start = exp([mp.mpf(x) for x in [1, -2, 0.5][: 3 * size - 9] + [angle * x for x in AXIS]])

            def square(values, size=size):
                return mp.matrix([values[i : i + size] for i in range(0, size**2, size)])

            def ours(x, start=start, size=size, exp=our_exp, log=our_log):
                return log(tpn.matmul(to_tapeline(doubles(start).view(size, size)), exp(x)))

            def theirs(x, start=start, square=square, exp=exp, log=log):
                return log(list(square(start) * square(exp(x))))

            with self.subTest(angle=angle, size=size):
                self.check(ours, theirs, torch.zeros(3 * size - 6), torch.float64)

    def test_the_small_entries_of_a_small_rotation(self):
        for angle, dtype in itertools.product(ANGLES[1:5], TOLERANCES):
            w = doubles(angle * x for x in AXIS).to(dtype)
            want = doubles(so3_exp([mp.mpf(x) for x in w.tolist()])).view(3, 3)
            got = to_torch(tpn.so3_exp(to_tapeline(w))).double()
            torch.testing.assert_close(got, want, rtol=TOLERANCES[dtype], atol=0)

    def test_sinc(self):
        for x, dtype in itertools.product((0, 1e-30, 1e-5, 0.4, 0.5, 0.7, 3.001, 50.5), TOLERANCES):
            with self.subTest(x=x, dtype=dtype):
                self.check(tpn.sinc, lambda x: [mp.sincpi(x[0])], doubles([x]), dtype)


class SciPy(unittest.TestCase):
    def expect(self, op, inputs, want):
        got = to_torch(op(*(to_tapeline(torch.from_numpy(x)) for x in inputs)))
        torch.testing.assert_close(got, torch.from_numpy(want), rtol=0, atol=1e-14)

    def test_conversions_and_products(self):
        torch.manual_seed(0)
        vectors, others = (4 * torch.randn(500, 3, dtype=torch.float64).numpy() for _ in range(2))
        a, b = Rotation.from_rotvec(vectors), Rotation.from_rotvec(others)

        def quat(rotation, canonical=False):
            return rotation.as_quat(canonical, scalar_first=True)

        self.expect(tpn.so3_exp, [vectors], a.as_matrix())
        self.expect(tpn.so3_log, [a.as_matrix()], a.as_rotvec())
        self.expect(tpn.quat_exp, [vectors], quat(a))
        self.expect(tpn.quat_log, [3 * quat(a)], a.as_rotvec())
        self.expect(tpn.quat_mul, [quat(a), quat(b)], quat(a * b))
        self.expect(tpn.quat_to_matrix, [3 * quat(a)], a.as_matrix())
        self.expect(tpn.matrix_to_quat, [a.as_matrix()], quat(a, canonical=True))
        self.expect(lambda q: tpn.quat_to_matrix(tpn.quat_conjugate(q)), [quat(a)], a.inv().as_matrix())

    def test_the_nearest_rotation_aligns_vectors(self):
        torch.manual_seed(0)
        for _ in range(50):
            a, b = torch.randn(2, 4, 3, dtype=torch.float64).numpy()
            self.expect(tpn.nearest_rotation, [a.T @ b], Rotation.align_vectors(a, b)[0].as_matrix())
