import asyncio
import contextlib

from hypothesis import given, settings
from hypothesis import strategies as st

from mlcls_tf.serving.batching import Batcher
from tests.mlcls_tf.jobs.server.support import FakeTagger


async def numbers_back(batcher, numbers):
    """What the fake tagger saw in each image. None stands for a file that is no image."""
    photos = [b"bad" if number is None else b"%d" % number for number in numbers]
    return [
        None if isinstance(found, Exception) else round(found.scores["cat"] * 1000)
        async for found in batcher.tag(photos)
    ]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.001)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(st.none() | st.integers(0, 900), max_size=40), max_size=8), st.integers(1, 3)
)
def test_each_caller_gets_its_own_answers_in_order(calls, devices):
    async def run(batcher):
        return await asyncio.gather(*(numbers_back(batcher, each) for each in calls))

    tagger = FakeTagger(devices)
    with contextlib.closing(Batcher(tagger)) as batcher:
        assert asyncio.run(run(batcher)) == calls
    assert {len(batch) for batch in tagger.batches} <= {1, 2, 4}


def test_every_size_of_batch_is_warmed_on_every_device():
    tagger = FakeTagger(devices=2)
    Batcher(tagger).warm_up()
    assert [len(batch) for batch in tagger.batches] == [1, 1, 2, 2, 4, 4]


def test_callers_who_wait_share_batches():
    async def run(batcher):
        calls = [asyncio.create_task(numbers_back(batcher, [0]))]
        await until(lambda: tagger.batches)
        calls += [asyncio.create_task(numbers_back(batcher, [each])) for each in range(1, 8)]
        await until(lambda: len(batcher._decoded) == 7)
        tagger.may_run.set()
        await asyncio.gather(*calls)

    tagger = FakeTagger()
    tagger.may_run.clear()
    with contextlib.closing(Batcher(tagger)) as batcher:
        asyncio.run(run(batcher))
    assert [len(batch) for batch in tagger.batches] == [1, 4, 2, 1]


def test_a_long_list_is_decoded_little_by_little_and_takes_turns():
    async def run(batcher):
        long = asyncio.create_task(numbers_back(batcher, [1] * 200))
        await until(lambda: len(tagger.prepared) > 8)
        short = asyncio.create_task(numbers_back(batcher, [2]))
        await asyncio.sleep(0.05)
        assert len(tagger.prepared) <= 16
        tagger.may_run.set()
        await asyncio.gather(long, short)

    tagger = FakeTagger()
    tagger.may_run.clear()
    with contextlib.closing(Batcher(tagger)) as batcher:
        asyncio.run(run(batcher))
    assert tagger.prepared.index(2) < 40
