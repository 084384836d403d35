import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exitgate.audit.masking import mask


@pytest.mark.parametrize(
    "name",
    [
        *("token", "access_token", "accessToken", "api_key", "apikey", "API-KEY", "key", "password", "pwd"),
        *("client_secret", "code", "sig", "X-Amz-Signature", "X-Amz-Credential", "AWSAccessKeyId", "auth"),
        *("%74oken", "user[password]", "user%5Bpassword%5D", "token[]", "JSESSIONID", "code_verifier"),
    ],
)
@pytest.mark.parametrize("before", ["?", "?a=1&", "?a=1;", "#", ";"])
def test_a_credential_is_masked_by_its_name(name, before):
    url = f"https://ok.test/p{before}{name}=%s&z=2"
    assert mask(url.replace("=%s", "=hunter2"), 200) == url.replace("=%s", "=REDACTED")


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("https://u:hunter2@ok.test/", "https://REDACTED@ok.test/"),
        ("https://u:hun@ter2@ok.test/", "https://REDACTED@ok.test/"),
        ("//u:hunter2@ok.test/", "//REDACTED@ok.test/"),
        ("u:hunter2@ok.test:443", "REDACTED@ok.test:443"),
        ("sent to https://u:p@ok.test/?token=x by", "sent to https://REDACTED@ok.test/?token=REDACTED by"),
        ("/?next=https%3A%2F%2Fa.test%2F%3Ftoken%3Dx", "/?next=REDACTED"),
        ("/?next=https%3A%2F%2Fu%3Ap%40a.test", "/?next=REDACTED"),
        ("/?q=ghp_" + "a" * 36, "/?q=REDACTED"),
        ("/?eyJhbGciOiJIUzI1NiJ9.e30.x", "/?REDACTED"),
    ],
)
def test_a_credential_is_masked_by_its_place_or_shape(text, masked):
    assert mask(text, 200) == masked


@pytest.mark.parametrize(
    "url",
    [
        "https://ok.test/@scope%2fname",
        "https://ok.test/?author=a@b.test&max_tokens=5&keyword=token&country_code=de&design=1",
        "https://ok.test/repo.git/info/refs?service=git-upload-pack",
    ],
)
def test_ordinary_urls_are_kept(url):
    assert mask(url, 200) == url


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("ab/=&;%?", max_size=30), st.integers(1, 90))
def test_no_cut_exposes_a_credential(filler, limit):
    masked = mask(f"https://u:§§§@ok.test/{filler}?x&token=§§§&{filler}", limit)
    assert "§" not in masked
    assert len(masked) <= limit
