import math

import pytest

from exitgate.policy import units


def test_quantities_as_people_type_them():
    assert list(map(units.parse_size, ["10 MB", "10mb", "1.5KiB", "2Gi", 7, "Unlimited"])) == [
        *(10**7, 10**7, 1536, 2 << 30, 7, math.inf)
    ]
    assert list(map(units.parse_duration, ["500ms", "10 min", "1h30m", 2.5, "2 Days"])) == [
        0.5,
        600,
        5400,
        2.5,
        172800,
    ]
    assert list(map(units.parse_rate, ["10/s", "600 / minute", "5/10s"])) == [(10, 1), (600, 60), (5, 10)]


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        *((units.parse_size, text) for text in ("10M", "1,5MB", "-1", "inf", "", "1e3", "9" * 18 + "TiB")),
        *((units.parse_duration, text) for text in ("0s", "0.1ms", "1 fortnight", "1:30")),
        *((units.parse_count, text) for text in ("1.000", "1,000", "5k")),
        *((units.parse_rate, text) for text in ("10", "0/s", "1/unlimited")),
    ],
)
def test_what_is_ambiguous_is_an_error(parse, text):
    with pytest.raises(ValueError, match="write"):
        parse(text)


def test_what_is_written_reads_back():
    for size in (0, 1, 1000, 1024, 123_456_789, 5 << 30, math.inf):
        assert units.parse_size(units.format_size(size)) == size
    for seconds in (0.25, 10, 90, 600, 86400, math.inf):
        assert units.parse_duration(units.format_duration(seconds)) == seconds
    for rate in map(units.parse_rate, ("10/s", "1/250ms", "1000/30d")):
        assert units.parse_rate(str(rate)) == rate
