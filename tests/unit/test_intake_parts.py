"""What the intake listener parses and decides for itself."""

from ipaddress import ip_address, ip_network
from urllib.parse import parse_qsl, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from waybill.config.endpoint import IntakeSettings
from waybill.domain.origins import origin_of
from waybill.producers.endpoint.bodies import _readable, urlencoded
from waybill.producers.endpoint.browsers import _prefers_html
from waybill.producers.endpoint.visitors import Limiter, network_of, visitor_address

PROXIES = [ip_network("10.0.0.0/8")]
fuzz = settings(derandomize=True, max_examples=500, deadline=None)


def text_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=15).map("".join)


@fuzz
@given(text_of(*"&=+%\\xuNé4aF0\n{}", "%C3%A9", "%5C", "%26", "%25", "%FF"))
def test_urlencoded_text_reads_as_urllib_reads_it(body):
    assert _readable(urlencoded(body.encode()), b"", b"") == parse_qsl(body, keep_blank_values=True)


@fuzz
@given(text_of(*"/\\@:?#.\t ", "ours.example", "other.example", "443", "%2F"))
def test_a_url_with_our_origin_names_our_host(rest):
    url = f"https://ours.example{rest}"
    if origin_of(url) == "https://ours.example":
        assert urlsplit(url).hostname == urlsplit(url.replace("\\", "/")).hostname == "ours.example"


@pytest.mark.parametrize(
    ("accept", "browser"),
    [
        ("text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8", True),
        ("application/json;q=0.5, TEXT/HTML", True),
        ("*/*", False),
        ("", False),
        ("application/json, text/html", False),
        ("text/html;q=0", False),
        ("text/html;q=x", False),
    ],
)
def test_a_browser_is_a_client_that_prefers_html(accept, browser):
    assert _prefers_html(accept) is browser


@pytest.mark.parametrize(
    ("peer", "forwarded", "visitor"),
    [
        ("192.0.2.1:5", ["198.51.100.1"], "192.0.2.1"),
        ("10.0.0.1:5", [], "10.0.0.1"),
        ("10.0.0.1:5", ["198.51.100.1, 192.0.2.1:80", "10.0.0.2"], "192.0.2.1"),
        ("[::ffff:10.0.0.1]:5", ["2001:db8::1"], "2001:db8::1"),
        ("10.0.0.1:5", ["198.51.100.1, unknown"], "10.0.0.1"),
    ],
)
def test_forwarded_addresses_are_believed_only_from_proxies(peer, forwarded, visitor):
    assert visitor_address(peer, forwarded, PROXIES) == ip_address(visitor)


@fuzz
@given(text_of(*"[]:,.% 1f", "10.0.0.1", "::"))
def test_nothing_that_a_visitor_claims_changes_their_address(claim):
    assert visitor_address("10.0.0.1:5", [f"{claim}, 192.0.2.1"], PROXIES) == ip_address("192.0.2.1")


def test_the_limit_lasts_a_minute_and_covers_a_whole_ipv6_network():
    limiter = Limiter()
    posts = [("2001:db8::1", 0), ("2001:db8::2", 1_000), ("2001:db8:0:1::1", 1_000), ("2001:db8::1", 60_000)]
    assert [limiter.wait_ms(network_of(ip_address(address)), 1, now) for address, now in posts] == [
        0,
        59_000,
        0,
        0,
    ]


def test_the_limiter_remembers_a_bounded_number_of_addresses():
    limiter = Limiter(capacity=10)
    for number in range(100):
        limiter.wait_ms(bytes([number]), 1, 0)
    assert len(limiter) == 10


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"allowed_origins": "example.com"}, "not an origin"),
        ({"allowed_origins": "https://example.com/contact"}, "no path"),
        ({"trusted_proxies": "proxy.local"}, "not an IP address"),
        ({"spam_check": {"url": "http://verifier.example"}}, "https://"),
        ({"public_url": "forms.example.com"}, "write it like https://"),
        ({"public_url": "https://forms.example.com/?a=b"}, "write it like https://"),
        ({"public_url": "https://forms.example.com/forms/contact"}, "leave out /forms/"),
    ],
)
def test_a_wrong_setting_says_how_to_write_it(wrong, cause):
    with pytest.raises(ValidationError, match=cause):
        IntakeSettings.model_validate(wrong)
