"""Parsing transport URLs, and redacting their secrets."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from semcam import InputError
from semcam.system.health import redact_secrets
from semcam.transports.address import Address, find_credentials


@given(st.text("ab@:/#?& ", min_size=1).map(lambda text: f"s3{text}cr"))
def test_address_unescaped_password_is_parsed_and_redacted(password):
    if "/" in password.partition("@")[2]:
        with pytest.raises(InputError, match="%40"):
            Address.parse(f"mqtt://user:{password}@broker/farm")
        return
    address = Address.parse(f"mqtt://user:{password}@broker/farm")
    assert (address.host, address.path, address.password) == ("broker", "/farm", password)
    for text in f"{address} {address!r}", redact_secrets(f"rtsp://admin:{password}@camera/live"):
        assert "s3" not in text
        assert "cr" not in text


@pytest.mark.parametrize("url", ["mqtt://a:b@broker/me@mail.example", "mqtts://broker:1?ca=/a@b/c"])
def test_address_ambiguous_credentials_raise(url):
    with pytest.raises(InputError, match="%40"):
        Address.parse(url)


@pytest.mark.parametrize(
    "text", ["http://cam/a.cgi?loginpas=s3cr&b=1", "rtspsrc user-pw=s3&cr ! x"]
)
def test_redact_secrets_query_or_pipeline_secret_is_removed(text):
    assert not any(part in redact_secrets(text) for part in ("s3", "cr"))


@given(
    st.sampled_from(["udp://", "mqtts://", "serial://", ""]), st.text("ab1.:/[]@?=%", max_size=14)
)
def test_address_random_text_is_parsed_or_rejected(scheme, rest):
    with contextlib.suppress(InputError):
        address = Address.parse(scheme + rest)
        assert address.host or address.path


@pytest.mark.parametrize("password", ["2024/x", "1234?a", "123456/x", "7/"])
def test_address_password_with_leading_digits_is_not_a_port(password):
    address = Address.parse(f"mqtt://cam:{password}@broker/farm")
    assert (address.host, address.port, address.password) == ("broker", 1883, password)


@pytest.mark.parametrize("url", ["mqtt://broker:1883/me@mail", "rtsp://cam.example:9/a@b"])
def test_find_credentials_two_plausible_hosts_raises(url):
    with pytest.raises(InputError, match="ambiguous"):
        find_credentials(url)


@pytest.mark.parametrize("url", ["http://cam:81/a?u=me@b", "rtsp://[::1]:9/a@b"])
def test_find_credentials_at_sign_after_certain_host_returns_none(url):
    assert find_credentials(url) is None
