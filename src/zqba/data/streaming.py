"""One pass over a set of images, in chunks, so that memory stays level."""

import hashlib
import json
import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from statistics import median_low
from typing import NamedTuple

import torch

from zqba.core.allocator import release_gaps
from zqba.core.batching import one_core_threads, usable_cores
from zqba.core.errors import Skipped
from zqba.core.images import Entry, Picture
from zqba.core.progress import progress_bar
from zqba.core.resuming import NO_JOURNAL, Journal
from zqba.data.collection import Images
from zqba.data.reading import decoded, nothing_readable, sample_sizes

type Work[Outcome] = Callable[[Sequence[Picture]], Outcome]

# A shard is a run of images, which hold up to about CHUNK_PIXELS if they are of the usual size.
# It is one chunk, or several where its images turn out far larger.
CHUNK_IMAGES, LEAST_SHARD_IMAGES = 512, 16
CHUNK_PIXELS = 2**22
PARALLEL_PIXELS = 2**27  # In the chunks that are worked on at once. Each takes about 10 bytes.


class ShardSizes(NamedTuple):
    """How many images the first and the largest shard may have. Those between double in size."""

    first: int
    largest: int
    scale: int = 1  # How many times CHUNK_PIXELS a shard holds.


# A stop loses the chunk in hand, so where the work is slow, shards start small.
SHARDS_WITHOUT_MODEL = ShardSizes(CHUNK_IMAGES, CHUNK_IMAGES)
SHARDS_WITH_MODEL = ShardSizes(LEAST_SHARD_IMAGES, CHUNK_IMAGES)
SHARDS_WITH_QUERIES = ShardSizes(LEAST_SHARD_IMAGES, 64)
# On a GPU, a few photos take about as long as a few dozen.
SHARDS_ON_ACCELERATOR = ShardSizes(CHUNK_IMAGES, CHUNK_IMAGES, scale=8)


def shards_on(device: torch.device) -> ShardSizes:
    """Returns the sizes for an attack whose surrogates are on this device."""
    return SHARDS_WITH_MODEL if device.type == "cpu" else SHARDS_ON_ACCELERATOR


class Chunk[Outcome](NamedTuple):
    entries: Sequence[Entry]  # Of the images that could be read.
    digests: Sequence[str]
    key: str  # Names these images and all that their files hold, for a journal.
    skipped: Sequence[Skipped]
    pixels: int  # In all its images.
    compute: Callable[[], Outcome]  # Does the work, unless a resumed job has it cached.


class Stream:
    """Decodes images ahead of the work on them, and lists the unreadable ones in `skipped`.

    It carries the job's `journal`, in which the caller caches each chunk's outcome.
    """

    def __init__(
        self,
        images: Images,
        activity: str = "",
        *,
        progress: bool = False,
        journal: Journal = NO_JOURNAL,
        sizes: ShardSizes = SHARDS_WITHOUT_MODEL,
    ) -> None:
        self.skipped: list[Skipped] = []
        self.images, self.journal = images, journal
        self._activity, self._progress, self._sizes = activity, progress, sizes

    def __iter__(self) -> Iterator[list[Picture]]:
        return (chunk.compute() for chunk in self.map(list))

    def map[Outcome](
        self, work: Work[Outcome], *, parallel: bool = False
    ) -> Iterator[Chunk[Outcome]]:
        """Yields the chunks in input order. On a cluster, `work` may get them in any, or twice.

        With `parallel`, threads may work on several chunks at once. That is for quick work that
        takes one core for each image, since a chunk may hold only a single large photo.
        """
        bar = progress_bar(self._activity, len(self.images), visible=self._progress)
        usual_pixels = median_low(map(math.prod, sample_sizes(self.images)))
        shards = _shards(len(self.images), usual_pixels, self._sizes)
        thumbnails = CHUNK_PIXELS // usual_pixels >= CHUNK_IMAGES
        chunks = self._chunks(shards, work, thumbnails)
        if parallel and not thumbnails:
            chunks = self._started_early(chunks)
        with bar as advance, closing(chunks):
            for chunk in chunks:
                self.skipped += chunk.skipped
                if chunk.entries:
                    yield chunk
                advance(len(chunk.entries) + len(chunk.skipped))
                release_gaps()
        if len(self.skipped) == len(self.images):
            raise nothing_readable(self.images, self.skipped[0])

    def _chunks[Outcome](
        self, shards: Sequence[range], work: Work[Outcome], thumbnails: bool
    ) -> Generator[Chunk[Outcome]]:
        if thumbnails:  # Decoding them is mostly Python, where threads get in each other's way.
            yield from chunks_of(self.images, shards, self._sizes, work)
            return
        # More decoders than spare cores only take turns with the models, at a cost to both.
        decoders = min(usable_cores() // 2, 8)
        chunks = chunks_of(self.images, shards, self._sizes, work, decoders)
        with closing(chunks), ThreadPoolExecutor(1) as pool:
            upcoming = pool.submit(next, chunks, None)
            while chunk := upcoming.result():
                upcoming = pool.submit(next, chunks, None)
                yield chunk

    def _started_early[Outcome](
        self, chunks: Generator[Chunk[Outcome]]
    ) -> Generator[Chunk[Outcome]]:
        """Gives each core a chunk to work on, apart from those that the journal has finished."""
        started, cores = deque[Chunk[Outcome]](), usable_cores()
        with closing(chunks), one_core_threads(cores) as pool:
            for chunk in chunks:
                if chunk.entries and not self.journal.has(chunk.key):
                    release_gaps()  # Decoding leaves one that is larger than the photo.
                    chunk = chunk._replace(compute=pool.submit(chunk.compute).result)
                started.append(chunk)
                while len(started) > cores or sum(c.pixels for c in started) > PARALLEL_PIXELS:
                    yield started.popleft()
            yield from started


def _shards(count: int, usual_pixels: int, sizes: ShardSizes) -> list[range]:
    fitting = max(sizes.scale * CHUNK_PIXELS // usual_pixels, LEAST_SHARD_IMAGES)
    largest = min(fitting, CHUNK_IMAGES, sizes.largest)
    shards, start = [], 0
    while start < count:
        shards.append(range(count)[start : start + min(max(start, sizes.first), largest)])
        start = shards[-1].stop
    return shards


def chunks_of[Outcome](
    images: Images,
    shards: Sequence[range],
    sizes: ShardSizes,
    work: Work[Outcome],
    decoders: int = 1,
) -> Generator[Chunk[Outcome]]:
    """Reads consecutive shards. A shard is cut into the same chunks wherever it is read."""
    start, ends = shards[0].start, {shard.stop for shard in shards}
    images = replace(images, entries=images.entries[start : shards[-1].stop])
    entries, pictures, skipped, pixels = [], [], [], 0
    read = zip(images.entries, decoded(images, decoders), strict=True)
    for count, (entry, found) in enumerate(read, start + 1):
        if isinstance(found, Skipped):
            skipped.append(found)
        else:
            entries.append(entry)
            pictures.append(found)
            pixels += found.raster.size // 3
        if count in ends or pixels >= 2 * sizes.scale * CHUNK_PIXELS:
            digests = [picture.digest for picture in pictures]
            listing = json.dumps([(picture.id, picture.contents) for picture in pictures])
            key = hashlib.sha256(listing.encode()).hexdigest()
            yield Chunk(entries, digests, key, skipped, pixels, partial(work, pictures))
            entries, pictures, skipped, pixels = [], [], [], 0
