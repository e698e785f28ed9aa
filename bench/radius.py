"""SciPy's twin of the search in radius.c: build a cKDTree, and query it for each of its points."""

from typing import Any

import torch
from measure import Data, Work
from torch import Tensor

MAX_NEIGHBORS = 32


def search(data: Data, count: float, radius: float) -> Work:
    from scipy.spatial import cKDTree  # the other workloads run without SciPy

    points = (data.draw(int(count), 3) * 0.5 + 0.5).cpu().numpy()
    options = {"distance_upper_bound": radius, "workers": torch.get_num_threads()}

    def read(found: tuple[Any, Any]) -> list[Tensor]:
        indices = torch.from_numpy(found[1])
        present = indices < count
        return [present.sum(1), torch.where(present, indices, -1)[:, 1]]

    return Work(lambda: cKDTree(points).query(points, MAX_NEIGHBORS, **options), read=read)
