import traceback

import pytest

from exitgate.config.state import State
from exitgate.errors import ExitgateError
from exitgate.store import open_captures, open_ledger
from exitgate.store.url import PASSWORD, PASSWORD_FILE, Server, parse_store_url


@pytest.mark.parametrize(
    ("url", "server"),
    [
        ("redis://store", Server("store", 6379, 0, None, None, None)),
        ("valkey://gate:p%40ss@store:7000/3", Server("store", 7000, 3, "gate", "p@ss", None)),
        ("rediss://:pw@[::1]/\n", Server("::1", 6379, 0, None, "pw", {})),
    ],
)
def test_urls(url, server):
    assert parse_store_url(url) == server
    assert "pw" not in f"{server} {server!r}"


@pytest.mark.parametrize(
    "url",
    [
        "hunter2",
        "http://:hunter2@store",
        "redis://gate:hunter2",
        "redis://gate:hunter2/x@store",
        "redis://gate:12#hunter2@store",
        "redis://:hunter2@",
        "redis://:hunter2@store:0",
        "redis://:hunter2@store:99999",
        "redis://:hunter2@[store",
        "redis://:hunter2@store/first",
        "redis://store?password=hunter2",
        "redis://store?hunter2",
        "redis://:hunter2@store?ssl_ca_certs=ca.pem",
        "rediss://:hunter2@store?ssl_cert_reqs=none",
        "rediss://:hunter2@store?ssl_ca_certs=missing.pem",
        "rediss://:hunter2@store?ssl_keyfile=missing.pem",
    ],
)
def test_a_bad_url_is_refused_without_its_password(url, tmp_path):
    with pytest.raises(ExitgateError, match="store URL") as caught:
        open_ledger(url, State(tmp_path))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_the_password_has_one_source(monkeypatch, tmp_path):
    file = tmp_path / "password"
    monkeypatch.setenv(PASSWORD_FILE, str(file))
    with pytest.raises(ExitgateError, match="cannot read"):
        parse_store_url("redis://store")
    file.write_text("\n")
    with pytest.raises(ExitgateError, match="empty"):
        parse_store_url("redis://store")
    file.write_text("from file\n")
    assert parse_store_url("redis://store").password == "from file"
    monkeypatch.setenv(PASSWORD, "from variable")
    with pytest.raises(ExitgateError, match="once"):
        parse_store_url("redis://store")
    monkeypatch.delenv(PASSWORD_FILE)
    assert parse_store_url("redis://store").password == "from variable"


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr("exitgate.store.find_spec", lambda _: None)
    with pytest.raises(ExitgateError, match=r"exitgate\[valkey\]"):
        open_captures("redis://store", State(tmp_path))


def test_opening_touches_nothing(tmp_path):
    open_ledger(None, State(tmp_path))
    open_captures(None, State(tmp_path))
    assert not list(tmp_path.iterdir())
