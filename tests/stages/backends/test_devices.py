import ctypes
import platform
from types import SimpleNamespace

import pytest
import torch

from stages.backends import devices
from stages.backends.devices import find_device, has_kernels
from stages.utils.errors import InputError

ARCHITECTURES = ["sm_75", "sm_80", "sm_90a", "sm_120", "compute_120"]


def install_gpus(monkeypatch, *capabilities):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ARCHITECTURES)


@pytest.mark.parametrize(
    ("capability", "expected"),
    [
        ((6, 1), False),
        ((7, 0), False),
        ((7, 5), True),
        ((8, 9), True),
        ((9, 0), True),
        ((10, 0), False),
        ((13, 0), True),
    ],
)
def test_kernels_run_within_their_major_version_and_ptx_on_later_ones(capability, expected):
    assert has_kernels(capability, ARCHITECTURES) == expected


def test_auto_selects_the_cpu_when_the_only_gpu_is_unsupported(monkeypatch):
    install_gpus(monkeypatch, (6, 1))
    assert find_device("auto") == torch.device("cpu")
    with pytest.raises(InputError, match=r"compute capability 6\.1.*only for sm_75"):
        find_device("cuda")


def test_auto_selects_the_first_supported_gpu(monkeypatch):
    install_gpus(monkeypatch, (6, 1), (8, 6))
    assert find_device("auto") == find_device("cuda") == torch.device("cuda", 1)
    with pytest.raises(InputError, match="GPU 0 has compute capability"):
        find_device("cuda:0")


@pytest.mark.parametrize(("max_threshold", "disables_mmap"), [(32 << 20, True), (1 << 40, False)])
def test_mmap_is_disabled_where_glibc_refuses_the_threshold(
    monkeypatch, max_threshold, disables_mmap
):
    accepted = {}

    def mallopt(parameter, value):
        if parameter == devices.M_MMAP_THRESHOLD and value > max_threshold:
            return 0
        accepted[parameter] = value
        return 1

    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", ""))
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(mallopt=mallopt))
    devices.keep_freed_pages()
    assert (accepted.get(devices.M_MMAP_MAX) == 0) == disables_mmap
    assert (devices.M_MMAP_THRESHOLD in accepted) != disables_mmap
