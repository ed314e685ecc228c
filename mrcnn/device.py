"""What differs between a CPU and a GPU: precision, chunk sizes, random state and CUDA graphs."""

import platform
import re
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor

from mrcnn.errors import InputError

CPU = torch.device("cpu")
CHUNK_CELLS = {"cpu": 2**20, "cuda": 2**22}  # coarse cells in a pass that needs less memory than a training step
MAX_CHUNK_SHAPES = 128  # on small grids, more would outweigh a step
WARM_UP_CALLS = 3
T = TypeVar("T")


def choose_device(name: str | torch.device = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if _has_usable_gpu() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", str(name)):
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device {name} was asked for, but torch sees {torch.cuda.device_count()} GPUs")
    return device


@cache
def _has_usable_gpu() -> bool:
    """torch also reports a GPU that is too old or too new for its build, so we try one."""
    try:
        return torch.cuda.is_available() and torch.ones(1, device="cuda").add(1).item() == 2
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        warnings.warn(f"using the CPU, since this build of torch cannot run on the GPU ({cause})", stacklevel=2)
        return False


def describe_device(device: torch.device = CPU) -> str:
    if device.type == "cuda":
        return f"GPU: {torch.cuda.get_device_name(device)}"
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"CPU: {model[1] if model else platform.machine()}"


def mixed_precision(device: torch.device, on_cpu: bool = False) -> AbstractContextManager[object]:
    """bfloat16 where the hardware has instructions for it, and on a CPU only if `on_cpu`."""
    if device.type == "cuda":
        enabled = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        enabled = on_cpu and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.autocast(device.type, torch.bfloat16, cache_enabled=False) if enabled else nullcontext()


def chunks(shapes: int, side: int, device: torch.device) -> list[slice]:
    """Slices of so many shapes, for passes without gradients."""
    size = min(MAX_CHUNK_SHAPES, max(1, CHUNK_CELLS[device.type] // side**3))
    return [slice(start, min(start + size, shapes)) for start in range(0, shapes, size)]


def in_threads(function: Callable[[int], T], indices: range) -> list[T]:
    """On as many threads as torch may use. Our kernels release the GIL, so they run side by side."""
    if len(indices) < 16:  # fewer do not repay the threads' start
        return list(map(function, indices))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(function, indices))


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed torch within the block, and give the caller's random state back after it."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus), torch.cuda.device(device) if gpus else nullcontext():
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Shared by all runs, since each new stream keeps a cuBLAS workspace of its own."""
    return torch.cuda.Stream(device)


class CudaGraph:
    """Stands in for `function`: calls it a few times, records its GPU work, and then replays that.

    A graph has fixed tensors. So the function must give a row for each row of its input, the first
    input must be the longest, and each result is overwritten by the next.
    """

    output: Tensor

    def __init__(self, function: Callable[[Tensor], Tensor], device: torch.device) -> None:
        self.function = function
        self.stream = _side_stream(device)
        self.graph = torch.cuda.CUDAGraph()
        self.calls = 0

    def __call__(self, rows: Tensor) -> Tensor:
        if self.calls == 0:
            self.input = torch.empty_like(rows)
        self.input[: len(rows)] = rows
        if self.calls < WARM_UP_CALLS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.output = self.function(self.input)
            torch.cuda.current_stream().wait_stream(self.stream)
        else:
            if self.calls == WARM_UP_CALLS:
                with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                    self.output = self.function(self.input)
            self.graph.replay()
        self.calls += 1
        return self.output[: len(rows)]
