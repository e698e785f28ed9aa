"""The twins of the workloads in robotics.c. PyTorch and JAX share the formulas, given as `xp`."""

import ctypes
import functools
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import torch
from cases import Task
from measure import Data, Work
from torch import Tensor

Array: TypeAlias = Any  # PyTorch's, JAX's or CasADi's
LINKS = (  # d, a, cos(alpha) and sin(alpha)
    (0.333, 0, 0, -1),
    (0, 0, 0, 1),
    (0.316, 0.0825, 0, 1),
    (0, -0.0825, 0, -1),
    (0.384, 0, 0, 1),
    (0, 0.088, 0, 1),
    (0.107, 0.05, 1, 0),
)
CALLS_AT_ONCE = 1024  # of a scan, and of CasADi's function from C


def joint_parts() -> Tensor:
    """[3, joints, 4, 4]: what is fixed, what the cosine multiplies, and what the sine does."""
    parts = torch.zeros(3, len(LINKS), 4, 4, dtype=torch.float64)
    for i, (d, a, c, s) in enumerate(LINKS):
        parts[0, i, 2:] = parts.new_tensor([[0, s, c, d], [0, 0, 0, 1]])
        parts[1, i, :2] = parts.new_tensor([[1, 0, 0, a], [0, c, -s, 0]])
        parts[2, i, :2] = parts.new_tensor([[0, -c, s, 0], [1, 0, 0, a]])
    return parts


def position(xp: ModuleType, parts: Array, angles: Array) -> Array:
    each = angles.reshape(-1, 1, 1)
    return functools.reduce(xp.matmul, parts[0] + xp.cos(each) * parts[1] + xp.sin(each) * parts[2])[:3, 3]


def pixels(xp: ModuleType, points: Array, x: Array) -> Array:
    """The rotations are the textbook's, which is cheaper than one that is right at 0."""
    poses = x[6:].reshape(-1, 6)
    angle = xp.sqrt((poses[:, :3] ** 2).sum(1)).reshape(-1, 1, 1)
    i, j, k, zero = poses[:, 0], poses[:, 1], poses[:, 2], 0 * poses[:, 0]
    hat = xp.stack([zero, -k, j, k, zero, -i, -j, i, zero], 1).reshape(-1, 3, 3) / angle
    turn = xp.sin(angle) * hat + (1 - xp.cos(angle)) * (hat @ hat)
    seen = points + turn @ points + poses[:, 3:, None]
    flat = seen[:, :2] / (seen[:, 2:] + 5)
    r2 = (flat * flat).sum(1)[:, None]
    return flat * (1 + r2 * (x[4] + r2 * x[5])) * x[:2, None] + x[2:4, None]


def draw_problem(data: Data, task: Task) -> list[Tensor]:
    """The constants, and then the input."""
    first, second = (*map(int, task.arguments), 0, 0)[:2]
    if task.workload == "arm":
        return [joint_parts().to(data.pool.device), data.draw(len(LINKS)).double()]
    if task.workload == "solve":
        return [data.draw(first, second, second).double(), data.draw(first, second, 1).double()]
    unknowns = data.draw(6 + 6 * first).double()
    return [data.draw(3, second).double(), unknowns]


def function_of(xp: ModuleType, transforms: ModuleType, task: Task) -> Callable[[Array, Array], Array]:
    """Each Jacobian goes in the direction that is faster for it."""
    if task.workload == "solve":
        solve: Callable[[Array, Array], Array] = xp.linalg.solve
        return solve
    direction, formula = (
        (transforms.jacrev, position) if task.workload == "arm" else (transforms.jacfwd, pixels)
    )
    jacobian: Callable[[Array, Array], Array] = direction(functools.partial(formula, xp), 1)
    return jacobian


def torch_work(data: Data, task: Task) -> Work:
    function, problem = function_of(torch, torch.func, task), draw_problem(data, task)
    return Work(lambda: [function(*problem)])


def jax_work(data: Data, task: Task, scanned: bool) -> Work:
    import jax
    from jax_networks import Calls, to_jax, to_torch

    configure: Callable[[str, object], None] = jax.config.update
    configure("jax_enable_x64", True)
    function, (constants, given) = function_of(jax.numpy, jax, task), draw_problem(data, task)
    if not scanned:
        calls = Calls(jax.jit(function), to_jax(constants), [[to_jax(given)]])
        return Work(calls.infer, 1, lambda result: [to_torch(result)], calls.wait)
    scan = jax.jit(lambda fixed, each: jax.lax.map(functools.partial(function, fixed), each))
    calls = Calls(scan, to_jax(constants), [[to_jax(given.expand(CALLS_AT_ONCE, -1))]])
    return Work(calls.infer, 1, lambda result: [to_torch(result)[0]], calls.wait, CALLS_AT_ONCE)


REPEAT = f"""
void repeat(const double *angles, double *jacobian) {{
    int (*volatile call)(const double **, double **, casadi_int *, double *, int) = arm;
    for (int i = 0; i < {CALLS_AT_ONCE}; i++) call(&angles, &jacobian, 0, 0, 0);
}}
"""


def casadi_work(data: Data, task: Task) -> Work:
    """The arm as generated C, which is called from C."""
    import casadi

    parts, angles = draw_problem(data, task)
    q, pose = casadi.SX.sym("q", len(LINKS)), casadi.SX.eye(4)
    for i in range(len(LINKS)):
        fixed, by_cosine, by_sine = (casadi.sparsify(casadi.DM(part[i].tolist())) for part in parts)
        pose = pose @ (fixed + casadi.cos(q[i]) * by_cosine + casadi.sin(q[i]) * by_sine)
    generator = casadi.CodeGenerator("arm")
    generator.add(
        casadi.Function("arm", [q], [casadi.densify(casadi.jacobian(pose[:3, 3], q).T)], {"cse": True})
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "arm.c").write_text(generator.dump() + REPEAT)
        command = f"{os.environ.get('CC', 'cc')} -O3 -march=native -shared -fPIC arm.c -lm -o arm.so"
        subprocess.run(command.split(), cwd=folder, check=True)
        repeat = ctypes.CDLL(f"{folder}/arm.so").repeat
    jacobian = angles.new_zeros(3, len(LINKS))
    repeat.argtypes = [ctypes.c_void_p] * 2
    return Work(
        lambda: repeat(angles.data_ptr(), jacobian.data_ptr()), read=lambda _: [jacobian], steps=CALLS_AT_ONCE
    )


def work(data: Data, task: Task, peer: str) -> Work:
    if peer == "casadi":
        return casadi_work(data, task)
    return torch_work(data, task) if peer == "eager" else jax_work(data, task, scanned=peer == "scan")
