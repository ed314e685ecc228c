"""A classifier as one ONNX graph: from a part's two levels to the probabilities of `predict`."""

import copy
import json
import logging
import warnings
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor, nn

from mrcnn.batches import Batch, unpack_on_device
from mrcnn.errors import InputError
from mrcnn.inference import reading_last_layer
from mrcnn.memory import Memory
from mrcnn.multiscale import levels_of
from mrcnn.networks import MRCNN


def inputs_of(network: MRCNN, batch: Batch) -> dict[str, np.ndarray]:
    """Of the batch's first shape, which alone has cells. Only what the model reads is there."""
    inputs = {"grid": batch.grid[:1].float()}
    if network.fine is not None:
        inputs |= {"cells": batch.cells, "blocks": unpack_on_device(batch.blocks, network.block_side**3).float()}
    if network.is_multiscale:
        inputs["narrowness"] = levels_of(batch.narrowness).float()
    return {name: tensor.numpy() for name, tensor in inputs.items()}


class _Whole(nn.Module):
    def __init__(self, network: MRCNN, memory: Memory | None) -> None:
        super().__init__()
        self.network, self.memory = network, memory

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        network, grid = self.network, inputs["grid"]
        if network.fine is None:
            embedded = network.unrefined(grid)
        else:
            eta = network.fine(inputs["blocks"], inputs.get("narrowness"))
            embedded = network.embed(Batch(grid, inputs["cells"], inputs["blocks"]), eta)
        with reading_last_layer(network) as read:
            probabilities = network.coarse(embedded).softmax(1)
        if self.memory is None or "sides" not in inputs:
            return probabilities
        embeddings = (read or [probabilities])[0].flatten(1)
        return self.memory(probabilities, embeddings, inputs["sides"], inputs.get("signature"))[0]


def to_onnx(network: MRCNN, memory: Memory | None, example: dict[str, np.ndarray], classes: list[str]) -> bytes:
    if not find_spec("onnxscript"):
        raise InputError("exporting needs the onnx extra: pip install onnx onnxscript onnxruntime")
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):  # they list what they did not need, or did not simplify
        logging.getLogger(name).setLevel(logging.ERROR)
    count = torch.export.Dim("refined_cells")
    varying = {name: {0: count} if name in ("cells", "blocks", "narrowness") else None for name in example}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            copy.deepcopy(_Whole(network, memory)).to(memory_format=torch.contiguous_format).eval(),  # type: ignore[call-overload]
            ({name: torch.from_numpy(array) for name, array in example.items()}, {}),
            input_names=list(example),
            output_names=["probabilities"],
            dynamic_shapes=(varying,),
            verbose=False,
        )
    assert program is not None
    program.model.metadata_props["classes"] = json.dumps(classes)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    return program.model_proto.SerializeToString()
