from tests.cli.commands import kvstore


def test_the_commit_demo_shows_each_failure_and_the_price(tmp_path):
    finished = kvstore("demo", "commit", "--out", tmp_path)
    lines = [line.split() for line in finished.stdout.decode().splitlines()]
    for row in (
        "the coordinator dies in doubt in doubt",
        "B is cut off aborted committed",
        "the leader dies after the votes committed committed",
        "before finish A committed in doubt committed committed",
    ):
        assert row.split() in lines
    assert b"All 7 claims held" in finished.stdout and not finished.stderr
