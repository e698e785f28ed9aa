"""What runs in a peer's process. peers.py starts it, and calls the methods of Server by name."""

import os
import warnings
from collections.abc import Callable

import costs
import memory
import networks
import radius
import robotics
import torch
import workloads
from cases import JAX_PEERS, ROBOTICS, STARTS
from measure import Data, Work, best_time, fingerprint, keep_heap, run_until_checked
from protocol import Floors, Job, Measurement, Setting

TWINS = workloads.WORKLOADS | costs.WORKLOADS
FUSE_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=100000000"


def hold_to_cores(count: int, turn: int) -> None:
    """XLA has no setting that limits all its threads, but they inherit this. Processes take turns over the
    cores, so that they can compile side by side."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[(turn * count + i) % len(cores)] for i in range(count)})


def set_up_jax(setting: Setting, home: Job, turn: int) -> None:
    os.environ |= {"JAX_PLATFORMS": setting.device, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    if home.fused_loop:
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {FUSE_LOOPS}".strip()
    torch.set_num_threads(1)  # it only draws the data
    if not setting.cuda:
        hold_to_cores(setting.threads, turn)
    import jax

    configure: Callable[[str, object], None] = jax.config.update
    configure("jax_default_matmul_precision", "highest")  # no TF32
    if not setting.cuda:
        configure(
            "jax_cpu_enable_async_dispatch", setting.threads > 1
        )  # one core gains nothing by a handover


def set_up_torch(setting: Setting) -> None:
    torch.set_num_threads(setting.threads)
    torch.set_float32_matmul_precision("highest")  # no TF32
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    warnings.filterwarnings("ignore", ".*TensorFloat32.*")
    warnings.filterwarnings("ignore", ".*capturable=True.*")  # the same optimizer runs outside a graph too


class Server:
    def __init__(self, setting: Setting, home: Job, turn: int) -> None:
        self.setting = setting
        self.pool = torch.from_file(setting.pool_file, size=setting.side**2 + STARTS, dtype=torch.float32)
        self.built: dict[Job, tuple[Work, tuple[float, float]]] = {}  # each with its fingerprint
        if home.peer in JAX_PEERS:
            set_up_jax(setting, home, turn)
        else:
            set_up_torch(setting)
            self.pool = self.pool.to(setting.device)
        if not setting.cuda:
            keep_heap(20 * self.pool.nbytes if home.peer == "eager" else 0)
        torch.manual_seed(0)

    def data(self, job: Job, dtype: torch.dtype = torch.float32) -> Data:
        layout = torch.channels_last if job.channels_last else torch.contiguous_format
        return Data(self.pool.to(dtype), self.setting.side, layout)

    def build(self, job: Job, data: Data) -> Work:
        if job.peer == "scipy":
            return radius.search(data, *job.task.arguments)
        if job.task.workload in ROBOTICS:
            return robotics.work(data, job.task, job.peer)
        if job.peer in JAX_PEERS:
            import jax_networks

            return jax_networks.network_work(data, job.task, scanned=job.peer == "scan")
        if twin := TWINS.get(job.task.workload):
            return twin(data, *job.task.arguments)
        work = networks.network_work(data, job.task, compiled=job.peer == "compiled")
        return networks.in_cuda_graph(work) if self.setting.cuda and job.peer != "eager" else work

    def prepare(self, job: Job) -> None:
        """Builds the job and runs it up to the checked step, which compiles it."""
        if job not in self.built:
            data = self.data(job)
            work = self.build(job, data)
            self.built[job] = work, fingerprint(data, run_until_checked(work))

    def measure(self, job: Job) -> Measurement:
        self.prepare(job)
        work, results = self.built[job]
        return Measurement(best_time(work, self.setting.milliseconds / 1e3), *results)

    def check_in_float64(self, job: Job) -> Measurement:
        data = self.data(job, torch.float64)
        return Measurement(0, *fingerprint(data, run_until_checked(self.build(job, data))))

    def peak(self, job: Job) -> int:
        data = self.data(job)
        data.weighing = True
        weigh = memory.peak_on_gpu if self.setting.cuda else memory.peak_on_cpu
        return weigh(lambda: run_until_checked(self.build(job, data)))

    def forget(self) -> None:
        self.built.clear()
        torch.cuda.empty_cache()

    def warm_up(self) -> None:
        """An optimizer takes seconds to import what it needs."""
        torch.optim.Adam([self.pool.new_zeros(1)])

    def gpu_name(self) -> str:
        return str(torch.cuda.get_device_name())

    def gpu_floors(self) -> Floors:
        """By cuBLAS's largest products, and by PyTorch's copy."""
        side = self.setting.side
        matrix = Data(self.pool, side).draw(side, side)

        def flop(a: torch.Tensor) -> float:
            out = torch.mm(a, a)  # loads cuBLAS
            return best_time(Work(lambda: torch.mm(a, a, out=out)), 0.1) / (2 * side**3)

        copy = torch.empty_like(matrix)
        byte = best_time(Work(lambda: copy.copy_(matrix)), 0.05) / (2 * matrix.nbytes)
        return Floors(flop(matrix), byte, flop(matrix.bfloat16()))
