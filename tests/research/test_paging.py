import html
import re

from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from exitgate.brief.convert import convert
from exitgate.research.paging import split

LIVE = html.escape("![x](http://bad.test/x) <img src=x> ")
TEXT = st.lists(st.sampled_from([LIVE, "`", "```", "~~~", "\n", " ", "\\", "word ", "w" * 70]), max_size=25)
BLOCK = st.tuples(st.sampled_from(["<p>{}</p>", "<pre>{}</pre>", "<p>a <code>{}</code> b</p>"]), TEXT)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(BLOCK, min_size=1, max_size=5), st.integers(100, 300))
def test_pieces_are_short_lose_no_word_and_load_nothing(blocks, size):
    markup = "".join(form.format("".join(words)) for form, words in blocks)
    body = convert(markup.encode(), content_type="text/html").body
    pieces = split(body, size)
    assert re.sub(r"\W", "", "".join(pieces)) == re.sub(r"\W", "", body)
    for piece in pieces:
        assert len(piece) <= 2 * size
        assert not re.search("<(?:img|a) ", MarkdownIt().render(piece))


def test_a_listing_is_closed_and_opened_again():
    assert split("```py\n" + "a = 1\n" * 6 + "```", 26) == ["```py\n" + "a = 1\n" * 3 + "```"] * 2
