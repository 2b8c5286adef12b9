"""A Python call reuses memory without changing malloc's settings. Only the command may do that."""

import multiprocessing
import platform
from concurrent.futures import ProcessPoolExecutor
from unittest.mock import Mock

import pytest

import zqba
from zqba.core import allocator

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs Linux with glibc")


@pytest.mark.parametrize("is_command", [False, True])
def test_only_the_command_changes_the_settings(net, data, monkeypatch, is_command):
    monkeypatch.setattr(allocator, "_may_tune", False)
    monkeypatch.setattr(allocator._LIBC, "mallopt", mallopt := Mock())
    if is_command:
        allocator.tune_for_command()
    zqba.check(data[0], net)
    with allocator.reusing_memory(of_any_size=True):
        assert mallopt.called == is_command


def new_pages_of_each_batch():
    import resource

    # Plain blocks, since torch's aligned ones split the gap differently in each process.
    faults = []
    with allocator.reusing_memory():
        for _ in range(6):
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            activations = [bytearray(b"1") * (7 * 2**22) for _ in range(4)]
            faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
            del activations
    return faults


def test_later_batches_reuse_the_first_ones_memory():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        first, *later = child.submit(new_pages_of_each_batch).result()
    assert sum(later) < first / 2
