from threading import Barrier
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import contents, textured

import zqba
from zqba.data import open_images, streaming
from zqba.data.streaming import Stream


@pytest.fixture
def photos(monkeypatch):
    """Four images that each fill a chunk, with two cores for them."""
    monkeypatch.setattr(streaming, "CHUNK_PIXELS", 100)
    threads, random = torch.get_num_threads(), np.random.default_rng(0)
    torch.set_num_threads(2)
    yield [textured(random, 260, 270 + number) for number in range(4)]
    torch.set_num_threads(threads)


def test_chunks_run_side_by_side_on_a_core_each_and_come_in_order(photos):
    both = Barrier(2, timeout=30)

    def work(pictures):
        both.wait()
        return pictures[0].size, torch.get_num_threads()

    chunks = Stream(open_images(photos)).map(work, parallel=True)
    assert [chunk.compute() for chunk in chunks] == [(photo.shape[:2], 1) for photo in photos]
    assert torch.get_num_threads() == 2


def test_a_chunk_that_the_journal_has_is_not_started(photos):
    done, journal = [], SimpleNamespace(has=lambda _: True)
    chunks = list(Stream(open_images(photos), journal=journal).map(done.append, parallel=True))
    assert (len(chunks), done) == (4, [])


def test_an_error_in_a_thread_reaches_the_caller(photos):
    chunks = Stream(open_images(photos)).map(lambda _: 1 / 0, parallel=True)
    with pytest.raises(ZeroDivisionError):
        [chunk.compute() for chunk in chunks]


def test_the_files_are_the_same_on_one_core_and_the_inputs_are_untouched(photos, tmp_path):
    before = [photo.copy() for photo in photos]
    zqba.perturb(photos, output=tmp_path / "two")
    torch.set_num_threads(1)
    zqba.perturb(photos, output=tmp_path / "one")
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    assert all(map(np.array_equal, photos, before, strict=True))
