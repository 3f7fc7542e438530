"""Tests of the TensorRT backend that do not need TensorRT."""

import ast
import os
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from figures import assert_matches_figures
from support import create_untrained_networks, generate_frames

from stages.backends import tensorrt
from stages.backends.backend import Backend
from stages.backends.tensorrt import (
    PositionalAdapter,
    TensorRTForward,
    compute_cache_key,
    get_cache_directory,
    to_engine_inputs,
)
from stages.core.frame import Frame
from stages.core.step import run_steps
from stages.draw.step import Draw
from stages.enhance.step import Enhance
from stages.sr.step import SuperResolve
from stages.trust.step import EstimateError
from stages.utils.errors import InputError

CPU = torch.device("cpu")


def capture_step_inputs(size="realtime", precision=torch.float16, width=24, scale=4):
    """Return each step and its inputs by name, for a second frame so that no state is zero."""
    sr, trust, enhance = (
        network.configure_device(CPU, precision) for network in create_untrained_networks(size)
    )
    steps = [
        SuperResolve(sr, scale),
        EstimateError(trust, None),
        Enhance(enhance),
        Draw(True, True),
    ]
    images = generate_frames(2, width, 20)
    cases = {}
    frame = Frame(0, 0, images[0], scale=scale)
    tensors = {
        name: tensor for step in steps for name, tensor in step.create_initial_state(frame).items()
    }

    def wrap_step(step):
        def call(**inputs):
            cases[step.name] = step, {name: tensor.clone() for name, tensor in inputs.items()}
            return step(**inputs)

        return step, call

    for image in images:
        tensors |= {"source_bytes": torch.from_numpy(image), "threshold": torch.tensor(-8.0)}
        tensors["fov_mask"] = torch.ones(image.shape[:2], dtype=torch.bool)
        tensors = run_steps(list(map(wrap_step, steps)), tensors, lambda: None)
    cases["enhance alone"] = (
        cases["enhance"][0],
        {
            "enhance_state": enhance.create_initial_state((1, 3, 1, 20, width)),
            "source_bytes": torch.from_numpy(images[0]),
        },
    )
    return cases


def export_step(step, tensors):
    module = PositionalAdapter(step, {name: tensor.clone() for name, tensor in tensors.items()})
    return module, tensorrt.export_program(module, to_engine_inputs(tensors))


# `quality` has the layers of `realtime`, only more and wider.
@pytest.fixture(
    scope="module",
    params=[
        ("realtime", ["trust", "draw"]),
        pytest.param(("realtime", ["sr", "enhance", "enhance alone"]), marks=pytest.mark.slow),
        pytest.param(("paper", ["sr", "trust", "enhance"]), marks=pytest.mark.slow),
    ],
    ids=str,
)
def exported(request):
    size, step_names = request.param
    return {
        name: (*export_step(step, inputs), inputs)
        for name, (step, inputs) in capture_step_inputs(size).items()
        if name in step_names
    }


def test_every_step_exports_with_static_shapes_and_matches_eager(exported):
    for module, program, inputs in exported.values():
        assert not program.range_constraints
        actual = program.module()(*(tensor.clone() for tensor in to_engine_inputs(inputs)))
        expected = module(*(tensor.clone() for tensor in inputs.values()))
        torch.testing.assert_close(actual, expected, atol=2e-3, rtol=1e-3)


def count_operators(program):
    """Return how many operators of the exported `program` compute something."""
    operators = [node.target for node in program.graph.nodes]
    return sum(
        not operator.is_view and not operator.__name__.startswith(("_assert", "_unsafe_view"))
        for operator in operators
        if isinstance(operator, torch._ops.OpOverload)
    )


@pytest.mark.parametrize(
    "name", ["sr", "trust", "draw", pytest.param("enhance", marks=pytest.mark.slow)]
)
def test_operator_count_matches_published_figure(name):
    _, program = export_step(*capture_step_inputs()[name])
    measured = {name: {"operators": count_operators(program)}}
    assert_matches_figures("operators", measured)


@pytest.fixture(scope="module")
def library_source():
    directory = Path(os.environ.get("TORCH_TENSORRT_SOURCE", "")) / "torch_tensorrt"
    if not directory.is_dir():
        pytest.skip("TORCH_TENSORRT_SOURCE does not name an unpacked torch-tensorrt wheel")
    return directory


def load_decompositions(library_source):
    """Load torch-tensorrt's decompositions from its source without importing the package."""
    scope = {}
    directory = library_source / "dynamo/lowering"
    for name in ("_decomposition_groups.py", "_decompositions.py"):
        tree = ast.parse((directory / name).read_text())
        tree.body = [
            node
            for node in tree.body
            if not isinstance(node, ast.ImportFrom)
            or not (node.level or node.module.startswith("torch_tensorrt"))
        ]
        scope |= {"default_device": lambda: CPU, "to_torch_device": lambda device: device}
        scope["get_positive_dim"] = lambda dim, count: dim % count
        exec(compile(tree, name, "exec"), scope)
    return scope["get_decompositions"]()


def test_every_operator_has_a_converter(exported, library_source):
    text = "".join(path.read_text() for path in (library_source / "dynamo/conversion").glob("*.py"))
    converters = set(re.findall(r"@dynamo_tensorrt_converter\(\s*torch\.ops\.([\w.]+)", text))
    assert "aten.convolution.default" in converters
    # Its lowering passes remove these.
    converters |= {"aten._assert_tensor_metadata.default", "aten.alias.default"}
    converters.add("aten.max_pool2d_with_indices.default")  # Lowered to a plain max pool.
    missing = set()
    for name, (_, program, _) in exported.items():
        if name == "draw":
            continue  # It stays in PyTorch.
        graph = program.run_decompositions(load_decompositions(library_source)).module().graph
        dynamic_nodes = set()
        for node in graph.nodes:
            # Nodes that depend on no input are folded into constants.
            if node.op == "placeholder" or not dynamic_nodes.isdisjoint(node.all_input_nodes):
                dynamic_nodes.add(node)
                if isinstance(node.target, torch._ops.OperatorBase):
                    missing |= {(name, op) for op in {str(node.target)} - converters}
    assert not missing


class FakeLibrary:
    """Returns the exported program unchanged as the engine, and records the options passed."""

    __version__ = "0"

    def __init__(self):
        self.build_count = 0
        self.calls = {}
        self.dynamo = SimpleNamespace(compile=self.compile)

    def compile(self, program, **options):
        self.build_count += 1
        self.calls["dynamo/_compiler.py", "compile"] = options
        return program

    def save(self, program, path, **options):
        self.calls["_compile.py", "save"] = options
        torch.export.save(program, path)

    load = staticmethod(torch.export.load)


@pytest.fixture
def library(monkeypatch, tmp_path):
    fake = FakeLibrary()
    for name in ("torch_tensorrt", "tensorrt"):
        monkeypatch.setitem(sys.modules, name, fake)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "a GPU")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return fake


def test_engine_is_cached_and_rebuilt_if_corrupt_or_inaccurate(library):
    step, inputs = capture_step_inputs(precision=torch.float32)["trust"]

    def run_and_count_builds():
        with torch.inference_mode():
            outputs = TensorRTForward(step)(
                **{name: tensor.clone() for name, tensor in inputs.items()}
            )
        torch.testing.assert_close(outputs, step(**inputs))
        return library.build_count

    assert [run_and_count_builds(), run_and_count_builds()] == [1, 1]
    (entry,) = get_cache_directory().iterdir()
    assert get_cache_directory().stat().st_mode & 0o077 == 0
    entry.write_bytes(entry.read_bytes()[:-99])
    assert [run_and_count_builds(), run_and_count_builds()] == [2, 2]
    modified_step, _ = capture_step_inputs(precision=torch.float32)["trust"]
    modified_step.network.layers[-1].bias += 1
    torch.export.save(export_step(modified_step, inputs)[1], entry)
    assert [run_and_count_builds(), run_and_count_builds()] == [3, 3]


def test_passed_options_exist_in_torch_tensorrt(library, library_source):
    step, inputs = capture_step_inputs(precision=torch.float32)["trust"]
    TensorRTForward(step)(**inputs)
    assert len(library.calls) == 2
    for (file, name), options in library.calls.items():
        body = ast.parse((library_source / file).read_text()).body
        function = next(node for node in body if getattr(node, "name", "") == name)
        assert set(options) <= {
            argument.arg for argument in function.args.args + function.args.kwonlyargs
        }


@pytest.mark.parametrize(
    ("step_name", "variants"),
    [
        ("trust", [{"machine": "another"}, {"weight_offset": 1e-3}, {"width": 28}]),
        pytest.param("sr", [{"weight_offset": 1e-3}, {"scale": 2}], marks=pytest.mark.slow),
    ],
    ids=["trust", "sr"],
)
def test_cache_key_covers_machine_weights_shape_scale_and_precision(step_name, variants):
    def compute_key(machine="a GPU", weight_offset=0, **overrides):
        step, inputs = capture_step_inputs(**overrides)[step_name]
        weight = step.network.remember if step_name == "sr" else step.network.layers[-1].bias
        weight.add_(weight_offset)
        return compute_cache_key(export_step(step, inputs)[1], step, [machine])

    keys = [compute_key(**variant) for variant in [{}, *variants, {"precision": torch.float32}]]
    assert len(set(keys)) == len(keys)
    assert compute_key() == keys[0]


def test_missing_library_error_contains_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_tensorrt", None)
    with pytest.raises(InputError, match=r"pip install '\.\[tensorrt\]'"):
        Backend("tensorrt", CPU).bind_step(Enhance(create_untrained_networks("realtime")[2]))


@pytest.mark.parametrize("backend", ["eager", pytest.param("aot_eager", marks=pytest.mark.slow)])
def test_every_step_compiles_without_graph_breaks(backend):
    """A graph break would split the fused kernels."""
    torch.compiler.reset()
    for step, inputs in capture_step_inputs().values():
        compiled = torch.compile(step.forward, backend=backend, fullgraph=True, dynamic=False)
        copies = [{name: tensor.clone() for name, tensor in inputs.items()} for _ in range(2)]
        torch.testing.assert_close(compiled(**copies[0]), step(**copies[1]), atol=2e-3, rtol=1e-3)
