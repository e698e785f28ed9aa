"""SciPy's twin of the search in radius.c: build a cKDTree, and query it for each of its points."""

import time

import torch
from measure import Data, Measurement, fingerprint

MAX_NEIGHBORS = 32
SEARCH = (100_000, 0.04)  # points in the unit cube, and the radius
TENFOLD = (1_000_000, 0.0185664)  # with as many points within the radius
MOST_GROWTH = 15


def measure_scipy(data: Data, count: int, radius: float, threads: int) -> Measurement:
    from scipy.spatial import cKDTree  # the other workloads run without SciPy

    points = (data.draw(count, 3) * 0.5 + 0.5).cpu().numpy()
    began = time.perf_counter()
    _, found = cKDTree(points).query(points, MAX_NEIGHBORS, distance_upper_bound=radius, workers=threads)
    seconds = time.perf_counter() - began
    indices = torch.from_numpy(found).to(data.pool.device)
    present = indices < count
    results = [present.sum(1).float(), torch.where(present, indices, -1)[:, 1].float()]
    return Measurement(seconds, *fingerprint(data, results))
