import pytest

from exitgate.brief.robots import consult


@pytest.mark.parametrize(
    ("name", "applies"),
    [
        *((name, True) for name in ("exitgate", "exitgate/1.0", "ExitGate 2 # us", "exitgate*", "*")),
        *((name, False) for name in ("exit", "gate", "e", "exitgate-images", "notexitgate")),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_group_applies_by_its_whole_product_token(name, applies, line_end):
    rules = f"User-agent: {name}{line_end}Disallow: /{line_end}".encode()
    assert consult(rules, url="https://site.example/a", agent="exitgate")[0] is not applies
