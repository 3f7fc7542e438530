import json

import pytest
import torch
from support import run_cli

from pipeline.chain import decoder_probe
from stages.media.readers.factory import read_frames
from stages.utils.errors import InputError


def test_doctor_exercises_backends_and_codecs():
    checks = json.loads(run_cli("doctor", "--json").stdout)["checks"]
    for name in ("back end eager (cpu)", "back end cpu (cpu)", "decoder software", "encoder x264"):
        assert checks[name]["works"], checks[name]
    assert checks["back end compiled (cpu)"]["works"] is None
    if not torch.cuda.is_available():
        assert checks["encoder nvenc (cuda:0)"]["works"] is False
        assert checks["decoder nvdec (cuda:0)"]["works"] is False


def test_error_concealing_decoder_is_used_only_if_requested(clip, monkeypatch):
    def read_with_concealment(path, accelerator=None):
        try:
            yield from read_frames(path)
        except InputError:
            assert accelerator

    monkeypatch.setattr(decoder_probe, "read_frames", read_with_concealment)
    assert (
        decoder_probe.find_decoder_error(decoder_probe.create_nvdec_accelerator(0))
        == "hides damaged frames"
    )
    assert decoder_probe.select_decoder("auto", clip, 0) == "software"
    assert decoder_probe.select_decoder("nvdec", clip, 0) == "nvdec"


def test_unavailable_decoder_is_skipped_or_reported(clip):
    assert decoder_probe.select_decoder("auto", clip, 63) == "software"
    with pytest.raises(InputError, match=r"does not start.*use --decoder software"):
        decoder_probe.select_decoder("nvdec", clip, 63)
