import itertools
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from exitgate.policy.globs import GlobIndex, matches, overlap

GLOBS = st.text("a?*", max_size=4)
TEXTS = ["".join(each) for size in range(7) for each in itertools.product("a?", repeat=size)]
seeded = settings(derandomize=True, deadline=None, max_examples=200)


def matched_by(glob):
    pattern = re.compile(".*".join(map(re.escape, glob.split("*"))))
    return set(filter(pattern.fullmatch, TEXTS))


@seeded
@given(GLOBS, GLOBS)
def test_globs_behave_as_the_sets_of_texts_that_they_match(one, other):
    assert {text for text in TEXTS if matches(one, text)} == matched_by(one)
    assert overlap(one, other) == bool(matched_by(one) & matched_by(other))
    assert not matches(one, other) or matched_by(one) >= matched_by(other)


@seeded
@given(st.lists(GLOBS, max_size=6, unique=True), st.sampled_from(TEXTS))
def test_the_index_finds_what_trying_every_glob_would(globs, text):
    index = GlobIndex((glob, glob) for glob in globs)

    assert set(index.matching(text)) == {glob for glob in globs if matches(glob, text)}
    assert set(map(frozenset, index.overlapping(str))) == {
        frozenset(pair) for pair in itertools.combinations(globs, 2) if overlap(*pair)
    }


def test_brackets_are_plain_text():
    assert (matches("[ab]*", "[ab]c"), matches("[ab]*", "ac")) == (True, False)
