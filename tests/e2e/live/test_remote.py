import asyncio
import io
import signal
import stat
import threading
from contextlib import closing, contextmanager

import cv2
import msgpack
import numpy as np
import pytest
import torch
import zmq
from live import allocate_udp_url, find_free_port, run_live, send_video, start_command
from proxy import ThrottlingProxy
from support import compute_max_difference, generate_frames, load_images, run_cli, save_images
from viewer import connect_stream, decode_image

from endostream import EndostreamError, InputError, Processor, run
from pipeline.chain.builder import build_stages
from pipeline.chain.model_store import ModelStore
from pipeline.chain.planner import create_plan
from pipeline.config.settings import load_settings
from pipeline.messaging import protocol
from pipeline.remote.authenticator import start_authenticator
from pipeline.remote.keys import create_keys, read_key
from pipeline.tools.remote_worker import MAX_REQUEST_BYTES
from stages.core.frame import Frame
from stages.core.stage import run_stages


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    directory = tmp_path_factory.mktemp("keys")
    assert run_cli("keys", directory).returncode == 0
    return directory


@contextmanager
def start_worker(keys, address, **options):
    with start_command("worker", address, "--keys", keys / "worker", **options) as (
        process,
        observer,
    ):
        observer.wait_for_log("Listening")
        yield process


@pytest.fixture(scope="module")
def address(keys):
    address = f"127.0.0.1:{find_free_port()}"
    with start_worker(keys, address):
        yield address


@contextmanager
def connect_raw_client(address, keys=None):
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger = 0
        if keys:
            socket.curve_publickey, socket.curve_secretkey = read_key(keys / "client.key_secret")
            socket.curve_serverkey = read_key(keys / "worker.key")[0]
        socket.connect(f"tcp://{address}")
        yield socket


def test_keys_are_private_and_never_replaced(keys):
    assert {stat.S_IMODE(path.stat().st_mode) for path in keys.rglob("*secret")} == {0o600}
    assert [path.name for path in keys.glob("client/*secret")] == ["client.key_secret"]
    for name, message in (("client", "already exists"), ("../up", "cannot be named")):
        with pytest.raises(InputError, match=message):
            create_keys(keys, name)


@pytest.mark.parametrize(
    "settings",
    [{}, {"scale": 2, "alpha": 0.2, "overlay_style": "tint", "overlay_opacity": 1}, {"sr": False}],
    ids=str,
)
def test_remote_output_matches_local_output(address, keys, clip, tmp_path, settings):
    local_report = run(clip, tmp_path / "here", **settings)
    remote_report = run(clip, tmp_path / "there", remote=address, keys=keys / "client", **settings)
    assert remote_report.status == local_report.status and remote_report.backend == "remote"
    assert (
        compute_max_difference(load_images(tmp_path / "here"), load_images(tmp_path / "there")) <= 1
    )


def create_dim_capsule_frames(count):
    """A dim round field of view, and bright text on its black border."""
    frames = []
    for image in generate_frames(count, 96, 96, noise=4):
        field_of_view = cv2.circle(np.zeros((96, 96, 1), np.uint8), (48, 48), 40, 1, -1)
        frame = (image * 0.4 + 8).astype(np.uint8) * field_of_view
        for baseline in (8, 94):
            cv2.putText(frame, "12:30:01 CAPSULE 0001", (0, baseline), 0, 0.35, (255, 255, 255))
        frames.append(frame)
    return frames


@pytest.mark.parametrize("settings", [{}, {"crop": "4,0,88,96"}], ids=str)
def test_remote_worker_receives_the_field_of_view(address, keys, tmp_path, settings):
    source = save_images(tmp_path / "source", create_dim_capsule_frames(3))
    run(source, tmp_path / "local", sr=False, **settings)
    run(source, tmp_path / "remote", sr=False, remote=address, keys=keys / "client", **settings)
    expected = load_images(tmp_path / "local")
    assert compute_max_difference(load_images(tmp_path / "remote"), expected) <= 1


def test_remote_worker_applies_the_display_controls_and_returns_the_gain(address, keys):
    (image,) = create_dim_capsule_frames(1)
    settings = {"sr": False, "shadow_lift": 0.5, "sharpen": 1}
    expected = Processor(**settings).push(image)
    processor = Processor(remote=address, keys=keys / "client", **settings)
    actual = processor.push(image)
    assert compute_max_difference(actual.frame, expected.frame) <= 1
    assert actual.gain == pytest.approx(expected.gain, abs=0.01)
    assert actual.gain > 1.05


def test_remote_worker_returns_the_reason(address, keys):
    processor = Processor(remote=address, keys=keys / "client", sharpen=0.5)
    assert processor.push(generate_frames(1, 96, 80, noise=3)[0]).reason == "display control"


def test_page_gets_its_own_views_and_snapshots_from_the_worker(address, keys):
    async def request_views(viewer_url):
        async with connect_stream(viewer_url) as client:
            frame, (_, _, ranks) = await client.request_frame()
            assert len(ranks) == 64 * 48 and frame["levels"] and not frame["nbi_applied"]
            changes = {"sharpen": 1, "overlay": False}
            frame, (_, image, _) = await client.request_frame(**changes)
            assert {level["status"] for level in frame["levels"]} == {"outside calibration"}
            snapshot = {"index": frame["index"], "kind": "processed"}
            _, (file,) = await client.send_request(snapshot, **changes)
            assert np.abs(decode_image(file).astype(int) - decode_image(image)).mean() < 4

    def run_scenario(observer):
        asyncio.run(request_views(observer.wait_for_log(r"Viewer: (\S+)")[1]))

    with send_video(source := allocate_udp_url()):
        report = run_live(run_scenario, source, view=True, remote=address, keys=keys / "client")
    assert "display control" not in report.reasons


def create_stage(address, keys, **settings):
    settings = load_settings(remote=address, keys=keys / "client", **settings)
    models = ModelStore()
    (stage,) = build_stages(create_plan(settings, models), models, ["draw"])
    return closing(stage)


def test_saved_state_resumes_on_a_new_connection(address, keys):
    first, second = generate_frames(2, noise=6)
    with create_stage(address, keys) as stage:
        run_stages([stage], Frame(0, 0, first))
        torch.save(stage.state_dict(), checkpoint := io.BytesIO())
        expected = run_stages([stage], Frame(1, 0, second))
    saved = torch.load(io.BytesIO(checkpoint.getvalue()), weights_only=True)
    with create_stage(address, keys) as stage:
        stage.load_state_dict(saved)
        assert torch.equal(
            run_stages([stage], Frame(1, 0, second)).tensors.image, expected.tensors.image
        )
    with create_stage(address, keys) as stage:
        stage.load_state_dict({})  # A checkpoint of 0.1.0 holds no remote state.
        assert not torch.equal(
            run_stages([stage], Frame(1, 0, second)).tensors.image, expected.tensors.image
        )
    with create_stage(address, keys, enhance=False) as stage:
        stage.load_state_dict(saved)
        with pytest.raises(InputError, match="saved with other weights"):
            run_stages([stage], Frame(1, 0, second))


def test_slow_link_is_not_a_lost_worker(address, keys):
    """The request and the result each take 3 s, which is over the heartbeat timeout."""
    image = (
        generate_frames(1, 128, 128, noise=4)[0] // 4
    )  # Dim, so that the enhancer returns an image.
    with create_stage(address, keys, sr=False) as stage:
        expected = run_stages([stage], Frame(0, 0, image)).tensors.image
    assert expected.numel() == image.nbytes
    with (
        closing(ThrottlingProxy(address, image.nbytes / 3)) as proxy,
        create_stage(proxy.address, keys, sr=False) as stage,
    ):
        assert torch.equal(run_stages([stage], Frame(0, 0, image)).tensors.image, expected)


@pytest.mark.parametrize(
    ("side", "fraction"), [(128, 1.5), (2304, 0.05)], ids=["result", "request"]
)
def test_link_that_stalls_inside_a_message_is_a_lost_worker(
    address, keys, side, fraction, monkeypatch
):
    """The large request fills the socket's send buffer, so that no ping can follow it."""

    def create_context():
        context = zmq.sugar.Context()
        context.sndbuf = 32_768  # Loopback would otherwise get several megabytes.
        return context

    monkeypatch.setattr(zmq, "Context", create_context)
    image = np.full((side, side, 3), 20, np.uint8)
    with (
        closing(ThrottlingProxy(address)) as proxy,
        create_stage(proxy.address, keys, sr=False) as stage,
    ):
        proxy.stall_after_bytes = image.nbytes * fraction
        with pytest.raises(EndostreamError, match="was lost"):
            run_stages([stage], Frame(0, 0, image))


def test_wire_version_mismatch_is_reported(keys):
    with zmq.Context() as context, context.socket(zmq.ROUTER) as server:
        server.linger = 0
        server.curve_publickey, server.curve_secretkey = read_key(keys / "worker/worker.key_secret")
        server.curve_server = True
        port = server.bind_to_random_port("tcp://127.0.0.1")

        def answer_as_version_1():
            sender, *_ = server.recv_multipart()
            server.send_multipart([sender, msgpack.packb([1, "Refused", {"reason": ""}])])

        threading.Thread(target=answer_as_version_1, daemon=True).start()
        with (
            create_stage(f"127.0.0.1:{port}", keys) as stage,
            pytest.raises(EndostreamError, match=rf"{port}.* wire version 1.* 2; install the same"),
        ):
            stage.process(Frame(0, 0, generate_frames(1)[0]))


def test_authenticator_needs_no_event_loop(keys, monkeypatch):
    """ZeroMQ sockets on Windows' default asyncio loop need tornado."""
    monkeypatch.delattr(asyncio, "new_event_loop")
    context = zmq.Context()
    start_authenticator(context, keys / "worker/allowed")
    with context.socket(zmq.ROUTER) as server:
        server.curve_publickey, server.curve_secretkey = read_key(keys / "worker/worker.key_secret")
        server.curve_server = True
        port = server.bind_to_random_port("tcp://127.0.0.1")
        with connect_raw_client(f"127.0.0.1:{port}", keys / "client") as client:
            client.send(b"hello")
            assert server.poll(40_000)
    context.term()


def test_only_keys_on_the_allow_list_are_served(address, keys, clip):
    create_keys(keys, "visitor")
    assert run(clip, remote=address, keys=keys / "visitor").frames_out == 12
    (keys / "worker/allowed/visitor.key").unlink()
    with pytest.raises(InputError, match="does not allow this client's key"):
        run(clip, remote=address, keys=keys / "visitor")
    with (
        connect_raw_client(address, keys / "visitor") as unknown,
        connect_raw_client(address) as plain,
    ):
        for socket in (unknown, plain):
            socket.send(b"hello", zmq.NOBLOCK)
        assert not unknown.poll(300) and not plain.poll(0)


def test_invalid_messages_are_rejected_without_affecting_other_runs(address, keys):
    def build_request(settings, shape):
        arrays = {"source": ("torch.uint8", shape, [0, 1, 2])}
        return [protocol.pack_header(protocol.Request(settings, False, fields, arrays)), bytes(12)]

    fields = {
        "index": 0,
        "pts_seconds": 0,
        "pixel_aspect": [1, 1],
        "status": "unchecked",
        "notice": None,
    }
    messages = [
        [b"\xc1 not msgpack"],
        [msgpack.packb([99, "Request", {}])],
        [protocol.pack_header(protocol.Stop())],
        build_request({}, [9000, 9000, 3]),
        build_request({"model": "a-file-of-the-workers"}, [2, 2, 3]),
        build_request({"alpha": "much"}, [2, 2, 3]),
    ]

    def run_scenario(observer):
        observer.wait_for_frames()
        with connect_raw_client(address, keys / "client") as socket:
            for message in [*messages, build_request({}, [2, 2, 3])]:
                socket.send_multipart(message)
                response = protocol.unpack_header(socket.recv_multipart()[0])
                assert isinstance(response, protocol.ErrorResponse) == (message in messages)
            disconnect_monitor = socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
            socket.send(bytes(2 * MAX_REQUEST_BYTES))
            assert disconnect_monitor.poll(40_000)
            disconnect_monitor.close()
        observer.wait_for_frames()

    with send_video(source := allocate_udp_url()):
        run_live(run_scenario, source, remote=address, keys=keys / "client")


def test_lost_worker_is_reported_as_signal_loss_and_reconnected(keys):
    address = f"127.0.0.1:{find_free_port()}"

    def run_scenario(observer):
        with start_worker(keys, address, suspendable=True) as process:
            observer.wait_for_frames()
            process.send_signal(signal.SIGSTOP)  # The connection goes silent without closing.
            observer.wait_for_signal("lost")
            observer.wait_for_log("was lost")
        with start_worker(keys, address) as process:
            observer.wait_for_signal("live")
            process.send_signal(signal.SIGINT)
            assert process.wait() == 0

    with send_video(source := allocate_udp_url()):
        assert run_live(run_scenario, source, remote=address, keys=keys / "client").dropped
