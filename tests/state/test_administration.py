import pytest

from kvstore.state import administration
from kvstore_client.errors import TooLarge
from tests.simulator.story import told


@told
async def test_a_grant_can_be_repeated_at_the_limit_of_readers(story, monkeypatch):
    monkeypatch.setattr(administration, "_MOST_READERS", 1)
    await story.admin.grant("app.strong", "first")
    await story.admin.grant("app.strong", "first")
    with pytest.raises(TooLarge):
        await story.admin.grant("app.strong", "second")
    assert await story.admin.list_grants("app.strong") == ["first"]
