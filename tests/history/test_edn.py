"""Our EDN reader against the edn-format library."""

import edn_format
from hypothesis import given, settings
from hypothesis import strategies as st

from kvstore_chaos.history import edn

atoms = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
values = st.recursive(
    atoms, lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(), inner)
)


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.lists(values, max_size=3))
def test_it_reads_what_the_library_writes(forms):
    text = "\n".join(map(edn_format.dumps, forms))
    assert list(edn.read_forms(text)) == list(enumerate(forms, 1))


def test_it_reads_what_clojure_prints():
    text = r"[:a/b sym \c 1/2 1.5M -3N +4 #{1} (2) #_ #_ 3 [4] #uuid 5 #:ns{[1] 2} ##-Inf]"
    expected = ["a/b", "sym", "c", 0.5, 1.5, -3, 4, [1], [2], 5, {(1,): 2}, float("-inf")]
    assert list(edn.read_forms(text)) == [(1, expected)]


def test_a_string_may_span_lines_and_blocks(monkeypatch):
    monkeypatch.setattr(edn, "_BLOCK_CHARS", 1)
    assert list(edn.read_forms('1\n"a\nb\n; c\n"\n2\n')) == [(1, 1), (2, "a\nb\n; c\n"), (6, 2)]
