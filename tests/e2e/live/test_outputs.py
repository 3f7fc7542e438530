import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import pytest
from live import (
    allocate_udp_url,
    find_free_port,
    receive_frames,
    run_live,
    send_video,
    start_command,
    wait_until,
)
from support import decode_video, generate_frames, load_images, run_cli

from endostream import EndostreamError, InputError, run


def test_file_and_network_outputs_all_receive_frames(tmp_path):
    source = allocate_udp_url()
    udp_url = allocate_udp_url()
    tcp_url = f"tcp://127.0.0.1:{find_free_port()}"
    rtmp_url = f"rtmp://127.0.0.1:{find_free_port()}/app/CANARY"
    received_streams = []

    def run_scenario(observer):
        with ThreadPoolExecutor(3) as pool:
            receivers = [(udp_url, {}), (f"{tcp_url}?listen=1", {}), (rtmp_url, {"listen": "1"})]
            received_streams.extend(
                pool.map(lambda item: receive_frames(item[0], 5, **item[1]), receivers)
            )

    with send_video(source):
        outputs = [tmp_path / "out.mp4", udp_url, tcp_url, rtmp_url]
        report = run_live(run_scenario, source, outputs, masks=tmp_path / "masks", scale=2)
    sizes = [[(frame.width, frame.height) for frame in frames] for frames in received_streams]
    assert sizes == [[(128, 96)] * 5] * 3
    assert len(decode_video(tmp_path / "out.mp4")) == len(load_images(tmp_path / "masks"))
    assert report.outputs[0].written == report.frames_out and "CANARY" not in str(report)


def test_rtsp_output_publishes_decodable_frames(rtsp):
    source = allocate_udp_url()
    decoder = av.VideoCodecContext.create("h264", "r")
    frames = []

    def run_scenario(observer):
        while len(frames) < 5:
            for packet in decoder.parse(server.stdout.read1()):
                frames.extend(decoder.decode(packet))

    with rtsp() as server, send_video(source):
        run_live(run_scenario, source, f"{rtsp.url}/inbox")
    assert (frames[0].width, frames[0].height) == (256, 192)


def test_the_documented_subscriber_gets_frames_with_their_masks(tmp_path):
    manual = (Path(__file__).parents[3] / "docs/live.md").read_text()
    program = re.search(r"```python\n(import msgpack.*?)```", manual, re.DOTALL)[1]
    address = f"127.0.0.1:{find_free_port()}"
    source = allocate_udp_url()
    namespace = {}

    def run_scenario(observer):
        single_frame_program = program.replace("127.0.0.1:5556", address).replace(
            "while True", "for _ in [0]"
        )
        exec(single_frame_program, namespace)
        namespace["socket"].close()

    with send_video(source):
        run_live(
            run_scenario, source, [f"zmq+tcp://{address}", tmp_path / "out"], masks=tmp_path / "m"
        )
    name = f"{namespace['header']['index']:06d}.png"
    for directory, actual in (("out", namespace["rgb"]), ("m", namespace["mask"] * 255)):
        paths = sorted(path.name for path in (tmp_path / directory).iterdir())
        assert np.array_equal(load_images(tmp_path / directory)[paths.index(name)], actual)


def test_stalled_and_unreachable_outputs_cause_no_drops_in_the_recording(tmp_path):
    source = allocate_udp_url()
    unreachable_url = f"tcp://127.0.0.1:{find_free_port()}"
    with (
        socket.create_server(("127.0.0.1", 0)) as unresponsive_server,
        send_video(source, frames=generate_frames(20, 96, 80, noise=20)),
    ):
        port = unresponsive_server.getsockname()[1]
        stalled_urls = [
            f"tcp://127.0.0.1:{port}?send_buffer_size=4096",
            f"rtsp://127.0.0.1:{port}/a",
        ]

        def run_scenario(observer):
            for output_number in (2, 3, 4):
                expected_metric = b'output_up{output="%d"} 0' % output_number
                wait_until(
                    lambda expected_metric=expected_metric: (
                        expected_metric in observer.fetch_path("/metrics")[1]
                    )
                )

        report = run_live(
            run_scenario, source, [tmp_path / "out.mp4", *stalled_urls, unreachable_url]
        )
    recording, *others = report.outputs[:4]
    assert recording.dropped == 0 and len(decode_video(tmp_path / "out.mp4")) == report.frames_out
    assert all(output.dropped for output in others)


def test_receiver_gets_a_placeholder_image_on_signal_loss():
    source = allocate_udp_url()
    output = f"tcp://127.0.0.1:{find_free_port()}"

    def run_scenario(observer):
        with send_video(source):
            stream = av.open(f"{output}?listen=1", options={"analyzeduration": "1"}, timeout=40)
        with stream:
            means = (frame.to_ndarray(format="rgb24").mean() for frame in stream.decode(video=0))
            assert next(means) > 60 and any(mean < 5 for mean in means)

    run_live(run_scenario, source, output)


def test_a_killed_run_leaves_both_recordings_playable_and_the_source_untouched(tmp_path):
    source = allocate_udp_url()
    sent = tmp_path / "sent.ts"

    class RecordingUdpSender:
        def write(self, data):
            with (
                sent.open("ab") as file,
                socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp_socket,
            ):
                udp_socket.sendto(data, ("127.0.0.1", int(source.rsplit(":", 1)[1])))
                return file.write(data)

    with (
        start_command("run", source, "-o", tmp_path / "out.mp4", "--metrics", 0) as (_, observer),
        send_video(RecordingUdpSender()),
    ):
        observer.wait_for_frames(45)
    assert len(decode_video(tmp_path / "out.mp4")) >= 20
    recorded_frames, sent_frames = (
        [frame.to_ndarray().tobytes() for frame in decode_video(path)]
        for path in (tmp_path / "out.source.ts", sent)
    )
    assert len(recorded_frames) >= 40 and b"".join(recorded_frames[:-1]) in b"".join(sent_frames)

    (tmp_path / "out.mp4").unlink()
    with pytest.raises(InputError, match=r"out\.source\.ts already exists"):
        run(source, tmp_path / "out.mp4")
    with send_video(source):
        run_live(
            lambda observer: observer.wait_for_frames(),
            source,
            tmp_path / "bare.mp4",
            record_source=False,
        )
    assert [path.name for path in tmp_path.glob("bare*")] == ["bare.mp4"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_full_disk_is_an_error_but_processing_continues(tmp_path):
    source = allocate_udp_url()
    (tmp_path / "full.ts").symlink_to("/dev/full")

    def run_scenario(observer):
        observer.wait_for_log("No space left")
        observer.wait_for_frames()
        assert observer.fetch_path("/health")[0] == 503
        scenario_completed.set()

    scenario_completed = threading.Event()
    with send_video(source), pytest.raises(EndostreamError, match="No space left"):
        run_live(run_scenario, source, tmp_path / "full.ts", overwrite=True)
    assert scenario_completed.is_set()


def test_a_file_can_have_several_outputs_too(clip, tmp_path):
    run(clip, [tmp_path / "a.mkv", tmp_path / "frames"])
    assert len(decode_video(tmp_path / "a.mkv")) == len(load_images(tmp_path / "frames")) == 12
    with pytest.raises(InputError, match="--play"):
        run(clip, allocate_udp_url())
    with pytest.raises(InputError, match=r"ftp://127\.0\.0\.1: the schemes"):
        run(clip, "ftp://me:CANARY@127.0.0.1/a", play=True)


def test_a_run_whose_only_output_never_connects_fails(clip):
    result = run_cli("run", clip, "--play", "-o", f"tcp://127.0.0.1:{find_free_port()}")
    assert result.returncode == 1 and "refused" in result.stderr.splitlines()[-1]
