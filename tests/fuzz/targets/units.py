"""Sizes, durations, counts and rates: what is read can be written down, and reads back the same."""

from exitgate.policy import units

SEEDS = [b"1.5 MiB", b"1h 30m", b"250ms", b"600 / minute", b"10/2d", b"5000"]
WORDS = ["unlimited", "0", "0.0001", "999999999", "9" * 15, "9" * 18, "TiB", "kB", "ms", "d", "/", "²", "İ"]
PAIRS = [
    (units.parse_size, units.format_size),
    (units.parse_duration, units.format_duration),
    (units.parse_count, units.format_count),
    (units.parse_rate, str),
]


def check(data):
    for parse, write in PAIRS:
        try:
            value = parse(data.decode())
        except ValueError:
            continue
        assert parse(write(value)) == value
