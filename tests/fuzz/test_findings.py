"""Inputs on which a target once failed. Findings with a natural home are tested there instead."""

import pytest

from tests.fuzz.run import load


@pytest.mark.parametrize("expires", [b"1e999", b"NaN"])
def test_a_grant_that_would_never_expire_is_refused(expires):
    grants = load("grants")
    assert grants.signed_and_verified(b'{"id":"a","client":"b","expires":2000}')
    assert not grants.signed_and_verified(b'{"id":"a","client":"b","expires":%b}' % expires)


@pytest.mark.parametrize("field", [b"port", b"status", b"bytes_up", b"bytes_down"])
def test_a_number_beyond_64_bits_is_a_damaged_record(field, caplog):
    log = load("log")
    damaged = log.SEEDS[0].replace(b'"%b":' % field, b'"%b":%b' % (field, b"9" * 30))
    log.check(damaged)
    assert "damaged records" in caplog.text
