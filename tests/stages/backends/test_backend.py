from functools import partial

import torch

from stages.backends.backend import Backend
from stages.core.step import Step


class Double(Step):
    def forward(self, pixels):
        return {"pixels": pixels * 2}


def test_compiled_backend_compiles_every_frame_size(monkeypatch):
    graphs = []

    def record_graph(graph, example_inputs):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=record_graph))
    _, forward = Backend("compiled", torch.device("cpu")).bind_step(Double())
    for size in range(2, 14):
        assert forward(pixels=torch.ones(size))["pixels"].sum() == 2 * size
    assert len(graphs) == 12
