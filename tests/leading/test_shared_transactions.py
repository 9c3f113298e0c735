import pytest

from kvstore_client import Aborted, ConditionFailed, Contention, Denied, Invalid
from tests.simulator.story import told

ORDERS, LEVELS = "app.strong", "stock.levels"


@pytest.fixture
def story(story):
    story.orders = story.client(story.token)
    story.stock = story.client(story.do(story.admin.create_namespace("stock")))
    story.do(story.stock.create_table(LEVELS))
    story.do(story.stock.table(LEVELS).put_many({"tea": 5, "coffee": 5}))
    return story


async def reserve(story, handle, item="tea", amount=1, call=None):
    async with story.stock.join(handle, call) as part:
        await part.table(LEVELS).incr(item, -amount, min=0)


async def outcome(story):
    return await story.strong.get("o/1"), await story.stock.table(LEVELS).get("tea")


async def begin(story, **options):
    tx = await story.orders.transaction(**options)
    await tx.table(ORDERS).put("o/1", "placed")
    return tx


@told
async def test_both_services_commit_together_and_not_before(story):
    tx = await begin(story, expect=["stock"])
    await reserve(story, tx.handle)
    assert await outcome(story) == (None, 5)
    await tx.commit()
    assert await outcome(story) == ("placed", 4)


@told
async def test_a_participants_bound_fails_the_whole_and_tells_the_initiator_no_data(story):
    tx = await begin(story)
    await reserve(story, tx.handle, amount=6)
    with pytest.raises(ConditionFailed, match=r"^a write by the participant 'stock' was refused$"):
        await tx.commit()
    assert await outcome(story) == (None, 5)


@pytest.mark.parametrize("trouble", ["failed", "has not finished", "never joined"])
@told
async def test_a_participant_that_raises_stays_inside_or_never_came_fails_the_commit(
    story, trouble
):
    tx = await begin(story, expect=["stock"])
    if trouble != "never joined":
        part = await story.stock.join(tx.handle)
        await part.table(LEVELS).incr("tea", -1)
    if trouble == "failed":
        await part.__aexit__(ValueError, ValueError(), None)
    with pytest.raises(Aborted, match=f"'stock' {trouble}"):
        await tx.commit()
    assert await outcome(story) == (None, 5)


@told
async def test_a_handle_gives_no_data_and_no_right_to_commit(story):
    tx = await begin(story)
    part = await story.stock.join(tx.handle)
    with pytest.raises(Denied):
        await part.table(ORDERS).get("o/1")
    with pytest.raises(Denied):
        await tx.table(LEVELS).get("tea")
    secret = part.detach()
    with pytest.raises(Denied, match="only the initiator"):
        await story.stock.transaction().resume(secret).commit()
    with pytest.raises(Contention):  # even the initiator's secret is useless with another token
        await story.stock.transaction().resume(tx.detach()).commit()
    assert await outcome(story) == (None, 5)


@told
async def test_joining_never_creates_a_transaction(story):
    with pytest.raises(Contention, match="no longer open"):
        await story.stock.join("0" * 32)
    with pytest.raises(Invalid, match="not a transaction's handle"):
        story.stock.join("tea")


@pytest.mark.parametrize("call", [None, "reserve"])
@told
async def test_a_retried_call_counts_once_even_if_it_reads_and_then_writes(story, call):
    tx = await begin(story)
    for _ in range(3):
        async with story.stock.join(tx.handle, call) as part:
            await part.table(LEVELS).put("tea", await part.table(LEVELS).get("tea") - 1)
    await tx.commit()
    assert await outcome(story) == ("placed", 4)


@told
async def test_a_retry_that_overtakes_its_first_attempt_counts_once(story):
    tx = await begin(story)
    slow = await story.stock.join(tx.handle)
    await reserve(story, tx.handle)
    await slow.table(LEVELS).incr("tea", -1, min=0)
    await slow.leave()
    await tx.commit()
    assert await outcome(story) == ("placed", 4)


@told
async def test_a_named_retry_takes_the_place_of_an_attempt_that_died(story):
    tx = await begin(story)
    dead = await story.stock.join(tx.handle, "reserve")
    await dead.table(LEVELS).incr("tea", -3)
    await reserve(story, tx.handle, call="reserve")
    with pytest.raises(Aborted, match="taken its place"):
        await dead.table(LEVELS).incr("tea", -1)
    await tx.commit()
    assert await outcome(story) == ("placed", 4)


@told
async def test_different_calls_to_one_service_all_count(story):
    tx = await begin(story)
    await reserve(story, tx.handle, "coffee")
    await reserve(story, tx.handle, "tea")
    await reserve(story, tx.handle, "tea", call="line 2")
    await reserve(story, tx.handle, "tea", call="line 3")
    await tx.commit()
    assert await story.stock.table(LEVELS).get_many(["tea", "coffee"]) == {"tea": 2, "coffee": 4}


@told
async def test_unnamed_calls_that_could_be_either_are_refused_rather_than_guessed(story):
    tx = await begin(story)
    await reserve(story, tx.handle, amount=1)
    with pytest.raises(Aborted, match="name each call"):
        await reserve(story, tx.handle, amount=2)
    with pytest.raises(Aborted):
        await tx.commit()


def test_a_leader_change_never_commits_the_part_that_came_after_it(story):
    tx = story.do(begin(story))
    handle = tx.handle
    story.kill(story.roles()[0])
    with pytest.raises(Contention):
        story.do(reserve(story, handle))
    with pytest.raises(Contention):
        story.do(tx.commit())
    assert story.do(outcome(story)) == (None, 5)


@told
async def test_a_participant_whose_token_was_revoked_fails_the_commit(story):
    tx = await begin(story)
    await reserve(story, tx.handle)
    await story.admin.rotate_token("stock")
    with pytest.raises(Aborted, match="revoked"):
        await tx.commit()


@pytest.mark.parametrize("by_scan", [False, True])
@told
async def test_unnamed_calls_that_read_before_the_other_writes_are_refused_too(story, by_scan):
    tx = await begin(story)
    first, second = await story.stock.join(tx.handle), await story.stock.join(tx.handle)
    if by_scan:
        assert len([entry async for entry in first.table(LEVELS).scan("t")]) == 1
    else:
        await first.table(LEVELS).get("tea")
    await first.table(LEVELS).put("coffee", 0)
    await second.table(LEVELS).put("tea", 0)
    await first.leave()
    with pytest.raises(Aborted, match="name each call"):
        await second.leave()
