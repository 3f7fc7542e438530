import asyncio
import csv

import aiohttp
import numpy as np
import pytest
from live import allocate_udp_url, http_get, run_live, send_video
from support import generate_frames
from viewer import connect_stream, decode_image, parse_message

from endostream import InputError, run
from stages.data.synthetic import underexpose_image
from stages.media.writers.tags import Tags, read_tags

DARK_FRAMES = list(map(underexpose_image, generate_frames(20, noise=4)))


def run_with_viewer(run_requests, output=None, **settings):
    def run_scenario(observer):
        observer.wait_for_frames(3)
        asyncio.run(run_requests(observer.wait_for_log(r"Viewer: (\S+)")[1], observer))

    with send_video(source := allocate_udp_url(), frames=DARK_FRAMES):
        return run_live(run_scenario, source, output, view=True, **settings)


def test_stream_rejects_a_wrong_token_origin_or_host():
    async def run_scenario(viewer_url, observer):
        base_url, token = viewer_url.split("#")
        stream = f"/stream?token={token}"
        assert base_url.startswith("http://127.0.0.1:")
        rebound_headers = {"Host": "elsewhere.example", "Origin": "http://elsewhere.example"}
        foreign_headers = ({"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, rebound_headers)
        requests = [
            ("/stream", {}),
            ("/stream?token=é", {}),
            *((stream, headers) for headers in foreign_headers),
        ]
        async with aiohttp.ClientSession(base_url) as session:
            for path, headers in requests:
                with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
                    await session.ws_connect(path, headers=headers)
            async with session.ws_connect(stream, origin=base_url.rstrip("/")) as socket:
                assert not socket.closed
        assert http_get(base_url, Host="elsewhere.example")[0] == 403
        assert http_get(base_url + "session")[0] == 403
        assert http_get(base_url + "%2e%2e/viewer.py")[0] == 404

    run_with_viewer(run_scenario, sr=False)


def test_slow_client_receives_only_the_latest_frame_and_can_save_the_last_two():
    async def run_scenario(viewer_url, observer):
        async with connect_stream(viewer_url) as client:
            indices = []
            for _ in range(3):
                frame, _ = await client.request_frame()
                indices.append(frame["index"])
                observer.wait_for_frames(5)
            assert np.diff(indices).min() >= 4
            assert frame["levels"] == []
            header, _ = await client.send_request({"index": indices[0], "kind": "source"})
            assert header["refused"] == f"frame {indices[0]} is no longer available"
            _, (file,) = await client.send_request({"index": indices[1], "kind": "source"})
            assert decode_image(file).shape == DARK_FRAMES[0].shape

    run_with_viewer(run_scenario, sr=False)


def test_choices_of_a_page_reach_no_output_and_no_other_page(tmp_path):
    changes = {"enhance": False, "nbi": True, "overlay": False, "sharpen": 1, "failure_db": 30}
    snapshots = {}

    async def run_scenario(viewer_url, observer):
        async with connect_stream(viewer_url) as client, connect_stream(viewer_url) as other:
            for invalid_change in ({"model": "x"}, {"alpha": 0}, {"sharpen": 2}):
                header, _ = await client.send_request(**invalid_change)
                assert next(iter(invalid_change)) in header["refused"]
            for _ in range(3):
                frame, _ = await client.request_frame(**changes)
                assert frame["nbi_applied"]
                assert {level["status"] for level in frame["levels"]} == {"outside calibration"}
                frame, _ = await other.request_frame()
                assert not frame["nbi_applied"]
                _, (file,) = await other.send_request({"index": frame["index"], "kind": "layers"})
                snapshots[frame["index"]] = file
            observer.wait_for_frames(2)

    output_directory = tmp_path / "frames"
    run_with_viewer(
        run_scenario,
        f"{output_directory}/",
        csv=tmp_path / "frames.csv",
        masks=f"{tmp_path}/masks/",
        record_source=False,
    )
    assert {read_tags(path) for path in output_directory.glob("*.png")} == {Tags(overlay=True)}
    with (tmp_path / "frames.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert all(float(row["gain"]) > 1 and row["reason"] != "display control" for row in rows)
    for index, message in snapshots.items():
        header, (_, _, ranks) = parse_message(message)
        (min_rank,) = (
            level["min_rank"]
            for level in header["frame"]["levels"]
            if (level["alpha"], level["failure_db"]) == (0.1, 22)
        )
        expected = decode_image((tmp_path / f"masks/{index:06d}.png").read_bytes())[::4, ::4, 0]
        assert np.array_equal(np.frombuffer(ranks, np.uint8) >= min_rank, expected.ravel() > 0)


def test_invalid_viewer_address_raises_input_error():
    with pytest.raises(InputError, match=r"cannot serve at 127\.0\.0\.1:many"):
        run(allocate_udp_url(), view_at="127.0.0.1:many")
