"""A program's names and headers reach the recipient as it meant them."""

from email import message_from_bytes, policy
from email.utils import formataddr

import msgspec
import pytest

from waybill.adapters.providers.mime import compose
from waybill.domain.content import Email
from waybill.domain.messages import read_outgoing
from waybill.domain.send_contract import EmailError

EMAIL = {"from": "a@example.com", "to": "b@example.org", "subject": "Hello", "text": "Hi"}


def sent(**fields):
    message = read_outgoing(msgspec.json.encode(EMAIL | fields), 0, {"example.com"}, 10**7).content.message
    email = Email(delivery_id="", to=message.to, subject="Hello", text="Hi", html="", message=message)
    return compose(message.sender, email, {}, [])


@pytest.mark.parametrize("name", ["Zoë O'Neil", "Müller, Jörg"])
def test_a_name_that_is_already_encoded_is_not_encoded_again(name):
    received = message_from_bytes(sent(to=formataddr((name, "b@example.org"))), policy=policy.default)
    assert [each.display_name for each in received["to"].addresses] == [name]


@pytest.mark.parametrize("value", [f"<https://example.com/u?t={'a' * 920}>", "=?utf-8?q?Zo=C3=AB?="])
def test_an_ascii_header_goes_as_it_was_written(value):
    assert f"\r\nList-Unsubscribe: {value}\r\n".encode() in sent(headers={"List-Unsubscribe": value})


@pytest.mark.parametrize(
    "fields",
    [
        {"to": "=?utf-8?q?a=0D=0ABcc:_c?= <b@example.org>"},
        {"to": "=?no-such-charset?q?a?= <b@example.org>"},
        {"to": "=?utf-8?q?=FF?= <b@example.org>"},
        {"to": "=?utf-7?q?+2AA-?= <b@example.org>"},
        {"headers": {"X-Waybill-Delivery-Id": "another"}},
    ],
)
def test_an_unreadable_name_or_a_header_of_waybill_s_own_is_refused(fields):
    with pytest.raises(EmailError):
        sent(**fields)
