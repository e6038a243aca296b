"""Each back end against ONNX Runtime. Without a GPU, the torch back end runs on the CPU."""

import ctypes
import dataclasses
import types
from unittest import mock

import numpy as np
import pytest
import torch

from gostop_ros.inference import tensorrt_engines
from gostop_ros.inference.back_ends import open_back_end
from gostop_ros.inference.device import DeviceBackEnd
from gostop_ros.inference.network import PRESENT_INPUT, STATE_INPUT_PREFIX, Sparse
from gostop_ros.inference.onnx_runtime import OnnxRuntime, Session
from gostop_ros.inference.runner import BackEndError
from gostop_ros.inference.tensorrt_engines import (
    TensorRt,
    build_engine,
    check_rtx_runs_on,
)

# The `networks` fixture exports every graph, which takes many seconds.
pytestmark = pytest.mark.slow

CPU = torch.device("cpu")
COMPACT = "blinktrack-compact"
KINDS = ["policy", "patchnet", "patchnet-frame", COMPACT, "deep-ev", "blinktrack"]
STOPS = [[0, 2], [2], [4, 0, 2], [0]]  # tracks stop at different times, in any order


def run_steps(back_end, networks):
    """Seed three slots, step them, and return all outputs."""
    rng = np.random.default_rng(1)
    slots = np.array([0, 2, 4])

    def feeds(network, count):
        shapes = Session(network.name, network.onnx).row_shapes
        made = {
            name: rng.random((count, *shape), np.float32)
            for name, shape in shapes.items()
            if not name.startswith((STATE_INPUT_PREFIX, PRESENT_INPUT))
        }
        if "surface" in made:
            cells = np.flatnonzero(made["surface"] < 0.05)
            made["surface"] = Sparse(
                made["surface"].shape, cells, rng.random(len(cells), np.float32)
            )
        return made

    # Three rows are padded to four.
    state, runners = back_end.load(
        *(dataclasses.replace(n, batch_sizes=(1, 2, 4)) for n in networks), slots=5
    )
    if len(networks) == 2:
        runners[0].run(feeds(networks[0], 3), slots)
    elif networks[0].name.startswith(COMPACT):
        state.write("reference", slots, rng.random((3, 1, 63, 63), np.float32))
    return [runners[-1].run(feeds(networks[-1], len(stop)), np.array(stop)) for stop in STOPS]


def assert_same(results, expected, tolerance=2e-4):
    for result, wanted in zip(results, expected, strict=True):
        assert result.keys() == wanted.keys()
        for name in wanted:
            assert result[name] == pytest.approx(wanted[name], abs=tolerance), name


@pytest.mark.parametrize("kind", KINDS)
def test_each_graph_matches_its_torch_module_over_recurrent_steps(networks, kind):
    assert_same(
        run_steps(DeviceBackEnd(CPU), networks[kind]), run_steps(OnnxRuntime(), networks[kind])
    )


@pytest.mark.parametrize("device", ["tensorrt", "cuda"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_graph_matches_on_a_gpu(networks, kind, device):
    try:
        back_end = open_back_end(device)
    except BackEndError as reason:
        pytest.skip(f"needs a GPU: {reason}")
    in_tf32 = kind in ("deep-ev", "blinktrack")
    expected = run_steps(OnnxRuntime(), networks[kind])
    assert_same(run_steps(back_end, networks[kind]), expected, 2e-3 if in_tf32 else 2e-4)


def test_a_large_network_that_fails_its_check_in_tf32_runs_in_float32(networks):
    class WrongInTf32(torch.nn.Module):
        def forward(self, *inputs):
            move, *state = real(*inputs)
            error = 0.05 if torch.backends.cudnn.allow_tf32 else 0
            return move + error, *state

    reference, step = networks["deep-ev"]
    real = step.torch_module()
    altered = [reference, dataclasses.replace(step, torch_module=WrongInTf32)]
    assert_same(
        run_steps(DeviceBackEnd(CPU), altered), run_steps(OnnxRuntime(), networks["deep-ev"])
    )


@pytest.mark.parametrize("back_end", [OnnxRuntime(), DeviceBackEnd(CPU)], ids=["host", "device"])
def test_state_belongs_to_its_slot_however_a_call_is_split(networks, back_end):
    (network,) = networks[COMPACT]
    rng = np.random.default_rng(0)
    dense = rng.random((7, 10, 31, 31), np.float32) * (rng.random((7, 10, 31, 31)) < 0.03)
    surface = Sparse(dense.shape, np.flatnonzero(dense), dense[dense > 0])
    state, (runner,) = back_end.load(dataclasses.replace(network, batch_sizes=(1, 3)), slots=7)
    slots = np.arange(7)
    pose = np.zeros((7, 4), np.float32)
    first, second = (
        runner.run({"surface": surface, "pose": pose}, slots)["judgement"] for _ in range(2)
    )
    state.clear(slots[5:6])
    for slot, expected in ((5, first), (5, second)):
        alone = runner.run(
            {"surface": surface.rows(slot, slot + 1), "pose": pose[:1]}, np.array([slot])
        )
        assert alone["judgement"][0] == pytest.approx(expected[slot], abs=1e-4)
    assert first[5] != pytest.approx(second[5], abs=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_tensorrt_builds_a_real_engine_of_each_graph(networks, kind):
    trt = pytest.importorskip("tensorrt_rtx")
    for network in networks[kind]:
        tf32 = DeviceBackEnd(CPU).tries_tf32(network)
        engine = build_engine(trt, trt.Logger(trt.Logger.ERROR), network, tf32)
        assert len(engine) > len(network.onnx) / 2


def test_tensorrt_for_rtx_refuses_turing_and_hopper_and_names_the_alternative():
    trt = pytest.importorskip("tensorrt_rtx")
    for capability in [(8, 6), (8, 9), (12, 0), (13, 0)]:
        check_rtx_runs_on(trt, capability)
    for major, minor in [(7, 5), (9, 0)]:
        with pytest.raises(BackEndError, match=f"capability {major}.{minor}.*device to cuda"):
            check_rtx_runs_on(trt, (major, minor))


class FakeContext:
    """An execution context that reads and writes the same addresses, through ONNX Runtime."""

    engine = types.SimpleNamespace(device_memory_size_v2=1024)

    def __init__(self, serialized):
        self._session = Session("engine", serialized)
        self._shapes = {}
        self._addresses = {}

    def set_input_shape(self, name, shape):
        self._shapes[name] = shape

    def set_tensor_address(self, name, memory):
        self._addresses[name] = ctypes.cast(memory, ctypes.POINTER(ctypes.c_float))

    def set_device_memory(self, memory, size):
        assert memory

    def is_stream_capturable(self, stream):
        return True

    def execute_async_v3(self, stream_handle):
        inputs = {
            name: np.ctypeslib.as_array(self._addresses[name], shape)
            for name, shape in self._shapes.items()
        }
        for name, value in self._session.run(inputs).items():
            np.ctypeslib.as_array(self._addresses[name], value.shape)[:] = value
        return True


@pytest.fixture(params=["tensorrt", "tensorrt_rtx"])
def fake_tensorrt(monkeypatch, request):
    """The TensorRT back end, with engines that are the graphs themselves."""
    real = pytest.importorskip("tensorrt_rtx")
    assert all(
        hasattr(real.IExecutionContext, name) for name in vars(FakeContext) if name[0] != "_"
    )
    kernels = mock.Mock(spec_set=real.IRuntimeCache, **{"serialize.return_value": b"kernels"})
    config = mock.Mock(spec_set=real.IRuntimeConfig)
    config.create_runtime_cache.return_value = kernels

    def deserialize(serialized):
        if serialized == b"rubbish":
            return None
        return types.SimpleNamespace(
            create_execution_context=lambda *config: FakeContext(serialized),
            create_runtime_config=lambda: config,
        )

    def build(trt, trt_logger, network, tf32):
        built.append(tf32)
        return network.onnx

    built = []
    runtime = types.SimpleNamespace(deserialize_cuda_engine=deserialize)
    replaced = {"__name__": request.param, "Runtime": lambda _: runtime}
    monkeypatch.setattr(tensorrt_engines, "build_engine", build)
    return TensorRt(CPU, types.SimpleNamespace(**vars(real) | replaced)), built, config


def test_an_engine_is_built_once_and_again_if_its_file_is_damaged(networks, fake_tensorrt):
    back_end, built, config = fake_tensorrt
    expected = run_steps(OnnxRuntime(), networks[COMPACT])
    for _ in range(2):
        assert_same(run_steps(back_end, networks[COMPACT]), expected)
    assert built == [False]
    if "rtx" in back_end.description:
        assert config.dynamic_shapes_kernel_specialization_strategy.name == "EAGER"
        config.create_runtime_cache().deserialize.assert_called_once_with(b"kernels")
    network = dataclasses.replace(networks[COMPACT][0], batch_sizes=(1, 2, 4))
    path = back_end.engine_path(network, tf32=False)
    path.write_bytes(b"rubbish")
    back_end.load(network, slots=1)
    assert (len(built), path.read_bytes()) == (2, network.onnx)
    back_end.description += " on another GPU"
    assert back_end.engine_path(network, tf32=False) != path


def test_an_engine_that_fails_its_check_is_neither_used_nor_kept(
    networks, fake_tensorrt, monkeypatch
):
    back_end, _, _ = fake_tensorrt
    (network,) = networks["policy"]
    back_end.load(network, slots=0)
    monkeypatch.setattr(FakeContext, "execute_async_v3", lambda self, stream: True)
    for _ in ("cached", "newly built"):
        with pytest.raises(BackEndError, match="wrong by"):
            back_end.load(network, slots=0)
        assert not list(back_end.engine_path(network, tf32=False).parent.iterdir())


def test_tf32_is_not_built_again_once_it_has_failed(networks, fake_tensorrt, monkeypatch):
    def wrong_in_tf32(self, stream, execute=FakeContext.execute_async_v3):
        return built[-1] or execute(self, stream)

    back_end, built, _ = fake_tensorrt
    monkeypatch.setattr("gostop_ros.inference.device.LARGE_GRAPH_BYTES", 0)
    monkeypatch.setattr(FakeContext, "execute_async_v3", wrong_in_tf32)
    for _ in range(2):
        back_end.load(*networks["policy"], slots=0)
    assert built == [True, False]


def test_a_failure_to_start_cuda_names_the_driver():
    trt = mock.Mock(__name__="tensorrt", **{"Runtime.side_effect": TypeError("nullptr")})
    with pytest.raises(BackEndError, match="driver 580"):
        TensorRt(CPU, trt)
