import os
import socket
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from types import SimpleNamespace

import av
import cv2
import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from live import (
    FRAMES,
    allocate_udp_url,
    find_free_port,
    receive_frames,
    run_live,
    send_video,
    serve_file_over_tcp,
    start_command,
    wait_until,
)
from support import decode_video, generate_frames, load_images, make_video, run_cli

from endostream import EndostreamError, InputError, run
from stages.media.readers import live as stream
from stages.media.readers.connect import CaptureOptions
from stages.metrics.psnr import psnr
from stages.utils.urls import redact_url

NO_PROCESSING = {"sr": False, "enhance": False, "overlay": False}


def wait_for_output(observer):
    observer.wait_for_frames()


def assert_images_match_sent_frames(directory):
    images = load_images(directory)
    assert len(images) >= 10
    assert all(max(psnr(image, sent) for sent in FRAMES) > 28 for image in images)


@pytest.mark.parametrize(
    "transport", ["udp", "udp, mpeg-2", "tcp, calling", "tcp, listening", "rtp", "sdp"]
)
def test_each_transport_delivers_the_sent_frames(transport, tmp_path):
    tcp_url = f"tcp://127.0.0.1:{find_free_port()}"
    port = find_free_port(socket.SOCK_DGRAM) // 2 * 2
    sdp_path = tmp_path / "scope.sdp"
    udp_url = allocate_udp_url()
    rtp_url = f"rtp://127.0.0.1:{port}"
    sdp_path.write_text(
        f"v=0\nc=IN IP4 127.0.0.1\nm=video {port} RTP/AVP 96\na=rtpmap:96 H264/90000\n"
    )
    source, sender = {
        "udp": (udp_url, send_video(udp_url)),
        "udp, mpeg-2": (udp_url, send_video(udp_url, codec="mpeg2video", options={"qmax": "2"})),
        "tcp, calling": (tcp_url, send_video(f"{tcp_url}?listen=1")),
        "tcp, listening": (f"{tcp_url}?listen=1", send_video(tcp_url)),
        "rtp": (rtp_url, send_video(rtp_url, "rtp_mpegts")),
        "sdp": (sdp_path, send_video(rtp_url, "rtp")),
    }[transport]
    with sender:
        report = run_live(wait_for_output, source, tmp_path / "out", **NO_PROCESSING)
    assert_images_match_sent_frames(tmp_path / "out")
    # Each image is named by its input index, so the missing names are the dropped frames.
    output_indices = {int(path.stem) for path in (tmp_path / "out").glob("*.png")}
    input_indices = set(range(max(output_indices) + 1))
    assert report.frames_out == len(output_indices)
    assert report.dropped == len(input_indices - output_indices)
    assert len(decode_video(tmp_path / "out.source.ts")) >= report.frames_out - 1


def test_http_mjpeg_source_is_decoded_and_recorded(tmp_path):
    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with suppress(OSError):
                for image in FRAMES * 20:
                    jpeg = cv2.imencode(".jpg", image[..., ::-1])[1].tobytes()
                    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
                    self.wfile.write(head % len(jpeg) + jpeg + b"\r\n")
                    threading.Event().wait(0.08)

    with ThreadingHTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        run_live(
            wait_for_output,
            f"http://127.0.0.1:{server.server_port}/",
            tmp_path / "out",
            **NO_PROCESSING,
        )
        server.shutdown()
    assert_images_match_sent_frames(tmp_path / "out")
    assert len(decode_video(tmp_path / "out.source.mkv")) >= 10


def test_rtsp_source_reconnects_and_redacts_the_password(rtsp, tmp_path):
    files = ["-o", tmp_path / "out.mp4", "--report", tmp_path / "report.json", "--metrics", 0]
    with start_command("run", f"{rtsp.url}/scope", *files, stdout=-1) as (process, observer):
        for _ in range(2):
            with rtsp():
                observer.wait_for_frames()
            observer.wait_for_signal("lost")
        metrics = observer.fetch_path("/metrics")[1]
        assert b"endostream_reconnections_total 1" in metrics
        assert b'endostream_reason{reason="custom stage"} 0' in metrics
        process.terminate()
        stdout = process.stdout.read()
        assert process.wait() == 0
    written = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"CANARY" not in observer.text.encode() + stdout + metrics + written
    assert len(decode_video(tmp_path / "out.mp4")) >= 20
    for name in ("out.source.ts", "out.source-2.ts"):  # The server can die inside a last frame.
        assert len(receive_frames(str(tmp_path / name), 9)) == 9


def test_authentication_error_redacts_the_password_in_a_traceback(rtsp):
    with rtsp():
        wrong_url = rtsp.url.replace("CANARY", "CANARY2")
        result = run_cli(
            "run", f"{wrong_url}/scope", env=os.environ | {"ENDOSTREAM_TRACEBACK": "1"}
        )
    assert result.returncode and "401" in result.stderr and "CANARY" not in result.stderr


@given(st.text(":/@?#&=% x", max_size=6), st.text(":/@?#&=% x", max_size=6), st.integers(0, 2))
def test_redact_url_removes_every_secret(before, after, url_index):
    secret = f"{before}SECRET{after}"
    urls = [f"rtsp://me:{secret}@host/a", f"http://host/?key={secret}", f"rtmp://host/app/{secret}"]
    assert "SECRET" not in redact_url(urls[url_index])
    assert redact_url("RTSP://me:pw@host:554/a?b") == "rtsp://host:554"


def test_run_continues_after_signal_loss_freeze_and_resolution_change(tmp_path):
    url = allocate_udp_url()

    def run_scenario(observer):
        observer.wait_for_signal("waiting")
        assert observer.fetch_path("/health")[0] == 503
        with send_video(url):
            observer.wait_for_frames()
            assert observer.fetch_path("/health")[0] == 200
        observer.wait_for_signal("lost")
        with send_video(url, frames=FRAMES[:1]):
            observer.wait_for_signal("frozen")
        with send_video(url, frames=generate_frames(30, 32, 32, noise=4)):
            observer.wait_for_signal("live")
            observer.wait_for_frames()
        observer.wait_for_log("Signal: lost[^$]*Signal: frozen")

    run_live(run_scenario, url, [tmp_path / "out.mkv", tmp_path / "out"], crop="8,8,48,40", scale=2)
    assert {image.shape for image in load_images(tmp_path / "out")} == {
        (80, 96, 3),
        (64, 64, 3),
    }
    frames = decode_video(tmp_path / "out.mkv")
    assert {(frame.width, frame.height) for frame in frames} == {(96, 80)}
    assert max(np.diff([frame.time for frame in frames])) > 0.4  # The gap keeps its length.


def test_corrupt_frames_are_labeled_until_packet_loss_ends():
    url = allocate_udp_url()
    loss_enabled = threading.Event()
    write_counter = count()

    class LossyUdpSender:
        def write(self, data):
            chunks = [data[offset : offset + 376] for offset in range(0, len(data), 376)]
            should_drop = loss_enabled.is_set() and next(write_counter) % 7 == 0
            with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp_socket:
                for chunk_index, chunk in enumerate(chunks):
                    if not (should_drop and chunk_index == len(chunks) // 2):
                        udp_socket.sendto(chunk, ("127.0.0.1", int(url.rsplit(":", 1)[1])))
            return len(data)

    damaged_health = {
        "signal": "damaged",
        "status": "outside calibration",
        "reason": "damaged input",
    }

    def run_scenario(observer):
        observer.wait_for_frames()
        loss_enabled.set()
        wait_until(lambda: observer.get_health().items() >= damaged_health.items())
        loss_enabled.clear()
        observer.wait_for_signal("live")

    with send_video(LossyUdpSender(), frames=generate_frames(30, 160, 128, noise=3)):
        report = run_live(run_scenario, url, scale=1)
    assert report.source["damaged_packets"] < report.frames_in / 2
    assert report.reasons["damaged input"] > 0


@pytest.mark.parametrize("change", [{"mpegts_start_pid": "481"}, {"codec": "mpeg2video"}], ids=str)
def test_source_reconnects_after_a_pid_or_codec_change(change):
    def run_scenario(observer):
        with send_video(url):
            observer.wait_for_frames()
        with send_video(url, **change):
            observer.wait_for_frames(15)
            observer.wait_for_signal("live")

    run_live(run_scenario, url := allocate_udp_url(), **NO_PROCESSING)


@pytest.mark.parametrize(
    ("codec", "pixel_format"),
    [("rawvideo", "uyvy422"), ("rawvideo", "bgra"), ("v210", "yuv422p10le")],
)
def test_uncompressed_source_is_recorded_losslessly(tmp_path, codec, pixel_format):
    sent = make_video(tmp_path / "card.nut", FRAMES[:5], codec, pixel_format)
    with serve_file_over_tcp(sent) as url:
        run_live(
            lambda observer: observer.wait_for_frames(1), url, tmp_path / "out.mp4", **NO_PROCESSING
        )
    recorded_frames, sent_frames = (
        [frame.to_ndarray(format="rgb24") for frame in decode_video(path)]
        for path in (tmp_path / "out.source.nut", sent)
    )
    assert np.array_equal(recorded_frames, sent_frames)


def test_interlaced_stream_is_deinterlaced(tmp_path):
    combed = np.zeros((48, 64, 3), np.uint8)
    combed[::2] = 200
    url = allocate_udp_url()
    frames = [combed, 200 - combed]
    with send_video(url, frames=frames, options={"x264-params": "tff=1"}):
        for mode in ("auto", "off"):
            run_live(wait_for_output, url, tmp_path / mode, deinterlace=mode, **NO_PROCESSING)
    row_differences = [
        np.abs(np.diff(load_images(tmp_path / mode)[5].astype(int), axis=0)).mean()
        for mode in ("auto", "off")
    ]
    assert row_differences[0] < 30 and row_differences[1] > 150


def test_slow_pipeline_takes_the_latest_frame_and_reports_drops(monkeypatch, tmp_path):
    from stages.draw.step import Draw

    forward = Draw.forward
    url = allocate_udp_url()

    def forward_slowly(self, **tensors):
        threading.Event().wait(0.15)
        return forward(self, **tensors)

    def run_scenario(observer):
        monkeypatch.setattr(Draw, "forward", forward_slowly)
        observer.wait_for_log("not keeping up.*--crop.*--no-sr")

    with send_video(url):
        report = run_live(run_scenario, url, tmp_path / "out")
    last_index = int(max(path.stem for path in (tmp_path / "out").iterdir()))
    assert report.dropped > report.frames_out / 2 and last_index == report.frames_in - 1
    assert len(decode_video(tmp_path / "out.source.ts")) >= report.frames_in - 1


def test_reconnecting_500_times_leaks_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "RETRY_SECONDS", 0)
    monkeypatch.setattr(stream.log, "disabled", True)
    with serve_file_over_tcp(make_video(tmp_path / "a.ts", generate_frames(2, 320, 240))) as url:
        process = psutil.Process()
        usage = {}
        source = stream.Stream(url, CaptureOptions(), "auto", None)
        for pending_frame in source.iterate_arrivals(threading.Event()):
            if pending_frame.create_frame().reset and source.connections in (50, 550):
                usage[source.connections] = np.array([process.memory_info().rss, process.num_fds()])
            if 550 in usage:
                break
    memory, descriptors = usage[550] - usage[50]
    assert memory < 20e6 and descriptors <= 1


def test_live_pipe_runs_until_eof_and_piped_recording_drops_no_frames(tmp_path, clip):
    with start_command("run", "-", "--config", "live", "--metrics", 0, stdin=-1, stdout=-1) as (
        process,
        observer,
    ):
        with send_video(process.stdin.raw):
            observer.wait_for_frames()
        process.stdin.close()
        assert process.wait() == 0
    recording = make_video(tmp_path / "a.ts", FRAMES).read_bytes()
    with start_command("run", "-", "-o", "-", stdin=-1, stdout=-1) as (process, observer):
        process.stdin.write(recording)
        process.stdin.close()
        (tmp_path / "out.ts").write_bytes(process.stdout.read())
        assert process.wait() == 0
    times = [frame.time for frame in decode_video(tmp_path / "out.ts")]
    assert np.diff(times) == pytest.approx([0.04] * 59, abs=0.001)


def test_redirected_file_drops_no_frames_and_is_not_overwritten(tmp_path):
    recording = make_video(tmp_path / "a.h264", FRAMES)
    with recording.open() as file:
        assert "60 frames" in run_cli("run", "-", stdin=file).stdout
    with recording.rename(tmp_path / "a.ts").open() as file:
        result = run_cli("run", "-", "-o", tmp_path / "a.ts", "--overwrite", stdin=file)
    assert "would overwrite the input" in result.stderr


@pytest.mark.parametrize("placement", ["threads", "processes"])
def test_played_file_is_read_completely_without_a_source_recording(clip, tmp_path, placement):
    workers = "decode,sr+trust+enhance+draw,encode"
    report = run(clip, tmp_path / "out.mp4", play=True, placement=placement, workers=workers)
    assert report.frames_in == 12 and len(decode_video(tmp_path / "out.mp4")) == report.frames_out
    assert not list(tmp_path.glob("*source*"))


def test_source_without_data_fails_after_the_duration():
    with pytest.raises(EndostreamError, match=r"no picture came through from udp://127\.0\.0\.1"):
        run(allocate_udp_url(), duration=0.2)


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("srt://me:CANARY@127.0.0.1:1", {}, "srt://127.0.0.1:1: the schemes.*ffmpeg"),
        ("camera:97", {}, "doctor"),
        ("camera:97", {"capture_size": "big"}, "capture_size"),
        ("rtsp:/me:CANARY@127.0.0.1/a", {}, r"^rtsp:\.\.\.@127\.0\.0\.1/a does not exist"),
        ("absent.sdp", {}, "does not exist"),
        ("camera:97", {"capture_rate": 0}, "capture_rate"),
        (None, {"play": True, "decoder": "nvdec"}, "decoder = 'nvdec'.* does not apply"),
        (None, {"play": True, "keep_all": True}, "keep_all = True.* does not apply"),
        (None, {"view": True}, "--play"),
    ],
)
def test_invalid_arguments_raise_input_error(clip, source, settings, message):
    with pytest.raises(InputError, match=message):
        run(source or clip, **settings)


@pytest.mark.parametrize("name", ["a.mkv", "a.flv"])
def test_truncated_piped_recording_keeps_its_frames_and_fails(tmp_path, name):
    complete = make_video(tmp_path / name, FRAMES, options={"g": "1"})
    truncated = tmp_path / "cut"
    truncated.write_bytes(complete.read_bytes()[: complete.stat().st_size // 2])
    for source, status in ((complete, 0), (truncated, 2)):
        with source.open() as file:
            result = run_cli("run", "-", "-o", tmp_path / f"{status}.mp4", stdin=file)
        assert result.returncode == status and ("cut short" in result.stderr) == bool(status)
    assert 20 < len(decode_video(tmp_path / "2.mp4")) < 40


@pytest.mark.parametrize("muxer", ["avi", "matroska"])
def test_recording_from_a_non_seekable_muxer_is_not_reported_as_truncated(tmp_path, muxer):
    parts = []
    with av.open(SimpleNamespace(write=parts.append), "w", muxer) as file:
        stream = file.add_stream("mjpeg", 25, width=48, height=40, pix_fmt="yuvj420p")
        for image in generate_frames(8):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
    (tmp_path / "a").write_bytes(b"".join(parts))
    with (tmp_path / "a").open() as file:
        result = run_cli("run", "-", stdin=file)
    assert result.returncode == 0 and "cut short" not in result.stderr


def test_an_mp4_with_its_index_last_can_be_redirected_but_not_piped(tmp_path):
    recording = make_video(tmp_path / "a.mp4", generate_frames(30, noise=20), options={"qp": "1"})
    with recording.open() as file:
        assert "30 frames" in run_cli("run", "-", stdin=file).stdout
    with subprocess.Popen(["cat", recording], stdout=subprocess.PIPE) as cat:
        result = run_cli("run", "-", stdin=cat.stdout)
    assert result.returncode == 2 and "index last" in result.stderr


def test_mp4_whose_audio_starts_first_can_be_piped(tmp_path):
    def add_audio(stream):
        audio = stream.container.add_stream("aac", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 16000), "f4"), "fltp", "mono")
        silence.rate, silence.pts = 8000, 0
        stream.container.mux(audio.encode(silence) + audio.encode())

    delayed_video_options = {
        "times_ms": range(800, 2000, 40),
        "container": {"movflags": "faststart"},
    }
    recording = make_video(
        tmp_path / "a.mp4", generate_frames(30), prepare=add_audio, **delayed_video_options
    )
    with subprocess.Popen(["cat", recording], stdout=subprocess.PIPE) as cat:
        result = run_cli("run", "-", "--no-sr", stdin=cat.stdout)
    assert result.returncode == 0 and "30 frames" in result.stdout


def test_low_frame_rate_recording_without_durations_is_not_reported_as_truncated(tmp_path):
    with av.open(tmp_path / "a.flv", "w") as file:
        stream = file.add_stream("flv", 2, width=48, height=40)
        for image in generate_frames(8):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
    with (tmp_path / "a.flv").open() as file:
        assert run_cli("run", "-", "--no-sr", stdin=file).returncode == 0


def test_concatenated_transport_streams_are_intact_but_a_missing_frame_is_reported(tmp_path):
    part = make_video(
        tmp_path / "a.ts", generate_frames(30, noise=9), options={"g": "1"}
    ).read_bytes()
    with av.open(tmp_path / "a.ts") as container:
        packet_offsets = [packet.pos for packet in container.demux() if packet.size]
    for content, status in (
        (part + part, 0),
        (part[: packet_offsets[9]] + part[packet_offsets[10] :], 2),
    ):
        (tmp_path / "in").write_bytes(content)
        with (tmp_path / "in").open() as file:
            result = run_cli("run", "-", "--no-sr", stdin=file)
        assert result.returncode == status and ("damaged" in result.stderr) == bool(status)


def test_malformed_packet_is_an_input_error_and_the_source_is_still_recorded(tmp_path):
    complete = make_video(tmp_path / "a.mkv", FRAMES, options={"g": "10", "bf": "0"})
    with av.open(complete) as container:
        packet_offsets = [packet.pos for packet in container.demux() if packet.size]
    content = bytearray(complete.read_bytes())
    content[packet_offsets[25] + 4 : packet_offsets[25] + 8] = b"\x7f\xff\xff\xff"
    complete.write_bytes(content)
    with complete.open() as file:
        result = run_cli("run", "-", "-o", tmp_path / "out.mp4", stdin=file)
    assert result.returncode == 2 and "standard input is damaged" in result.stderr
    assert len(decode_video(tmp_path / "out.source.ts")) > 50
