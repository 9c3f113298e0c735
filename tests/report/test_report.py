"""The report shows the violation and the faults, stays small, and keeps text as text."""

import itertools
from dataclasses import replace
from html.parser import HTMLParser

from kvstore_bench.checker import CASES
from kvstore_bench.histories import generate
from kvstore_chaos.checkers import Verdict, check
from kvstore_chaos.history import History, Recorder, parse_history
from kvstore_chaos.report import render_report


class Page(HTMLParser):
    def __init__(self, history, verdict=None, **options):
        super().__init__()
        self.elements, self.text = [], ""
        verdict = check(history, "cas-register") if verdict is None else verdict
        self.feed(render_report(history, verdict, **options))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def find(self, tag, css_class):
        return [a for t, a in self.elements if t == tag and css_class in a.get("class", "").split()]


def stale_read(text):
    ticks = itertools.count(step=10**6)
    recorder = Recorder(clock=lambda: next(ticks))
    recorder.invoke(text, "write", text, key=text, node=text)
    recorder.ok(text)
    recorder.start_fault(text, text)
    recorder.invoke(1, "write", 2, key=text)
    recorder.fail(1, error=text)
    recorder.stop_fault()
    recorder.invoke(1, "read", key=text)
    recorder.ok(1, None)
    return recorder.history()


def test_the_conflict_is_drawn_in_real_time_order_and_faults_are_shaded():
    page = Page(stale_read("cut"))
    assert len(page.find("g", "conflict")) == 2
    assert len(page.find("rect", "fault")) == 2  # one band on each chart
    bars = [(float(a["x"]), float(a["width"])) for _, a in page.elements if "rx" in a]
    assert len(bars) == 3
    assert all(x + width < next_x for (x, width), (next_x, _) in itertools.pairwise(bars))


def test_history_text_stays_text():
    markup = "</title><img src=x>&'"
    page = Page(stale_read(markup), title=markup, about={markup: markup})
    plain = Page(stale_read("p" * len(markup)), about={"seed": 1})
    assert [tag for tag, _ in page.elements] == [tag for tag, _ in plain.elements]
    assert markup in page.text
    assert not any({"src", "href"} & attributes.keys() for _, attributes in page.elements)


def test_the_page_does_not_grow_with_the_history():
    small, large = (
        Page(generate(replace(CASES[1], operations=n)).history()) for n in (2000, 20_000)
    )
    assert len(large.elements) < 1.3 * len(small.elements) < 2000


def test_a_history_without_times_is_charted_by_event_and_claims_no_latency():
    page = Page(parse_history("0 :invoke :read nil\n0 :ok :read nil"))
    assert len(page.find("svg", "chart")) == 1
    assert "no latencies" in page.text


def test_an_empty_history_still_gives_its_reason():
    assert "Nothing ran." in Page(History([]), Verdict("unknown", "Nothing ran.")).text
