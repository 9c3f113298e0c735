from kvstore.state.retry import Schedule


def test_gaps_are_spread_by_up_to_a_tenth_and_the_last_repeats():
    schedule = Schedule((1000, 5000))
    for failures, due_ms in ((1, 1000), (2, 5000), (10**9, 5000)):
        gaps_ms = {schedule.gap_ms(failures, bytes([subject])) for subject in range(100)}
        assert len(gaps_ms) > 20
        assert due_ms <= min(gaps_ms) <= max(gaps_ms) <= due_ms * 1.1
