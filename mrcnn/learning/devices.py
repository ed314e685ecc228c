"""What differs between a CPU and a GPU: precision, chunk sizes and CUDA graphs."""

import re
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from mrcnn.errors import InputError
from mrcnn.provenance import describe_cpu

WARM_UP_STEPS = 3


def choose_device(name: str | torch.device = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", str(name)):
        raise InputError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device {name} was asked for, but torch sees {torch.cuda.device_count()} GPUs")
    return device


def describe_device(device: torch.device) -> str:
    return f"GPU: {torch.cuda.get_device_name(device)}" if device.type == "cuda" else describe_cpu()


def mixed_precision(device: torch.device) -> torch.autocast:
    enabled = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)


def chunks(shapes: int, side: int, device: torch.device, factor: int = 1) -> list[slice]:
    """Slices for passes without gradients, sized to stay below a training step's memory."""
    size = min(1024, max(1, factor * 2 ** (22 if device.type == "cuda" else 20) // side**3))
    return [slice(start, min(start + size, shapes)) for start in range(0, shapes, size)]


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Shared by all runs, since each new stream keeps a cuBLAS workspace of its own."""
    return torch.cuda.Stream(device)


class Graphed:
    """Calls `step` a few times, records it as a CUDA graph, and from then on replays that."""

    def __init__(self, step: Callable[[], None], device: torch.device) -> None:
        self.step, self.stream, self.calls = step, _side_stream(device), 0
        self.graph = torch.cuda.CUDAGraph()

    def __call__(self) -> None:
        self.calls += 1
        if self.calls <= WARM_UP_STEPS:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                self.step()
            torch.cuda.current_stream().wait_stream(self.stream)
            return
        if self.calls == WARM_UP_STEPS + 1:
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"):
                self.step()
        self.graph.replay()


def graphed(function: Callable[[Tensor], Tensor], device: torch.device) -> Callable[[Tensor], Tensor]:
    """`function` as a CUDA graph. It must treat rows independently, and get its largest input first."""
    fixed: dict[str, Tensor] = {}
    replay = Graphed(lambda: fixed.update(output=function(fixed["input"])), device)

    def call(rows: Tensor) -> Tensor:
        if "input" not in fixed:
            fixed["input"] = torch.empty_like(rows)
        fixed["input"][: len(rows)] = rows
        replay()
        return fixed["output"][: len(rows)]

    return call
