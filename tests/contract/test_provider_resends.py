"""A request that format 1 left in doubt goes again with the very bytes that it first had."""

from hashlib import sha256

import pytest

from tests.support.providers import opened, upload
from tests.support.sandbox import SandboxServer
from tests.support.smtp import SmtpServer

FILES = [upload("счёт №1.pdf", bytes(range(256)) * 9), upload("empty.pdf", b"")]
FROZEN_FOR_SMTP = (
    '{"sender":"Müller <forms@example.com>","date":"Sat, 02 Jan 2027 18:00:00 GMT","email":{"delivery_id":"d1",'
    r'"to":["a@example.com","b@example.com"],"subject":"水漏れ: kök","text":"From me \n. Ça fuit\r💧",'
    r'"html":"<p>Ça fuit</p>\n","reply_to":"\"Ōno\" <yoko@example.org>","files":[]}}'
)
FROZEN_FOR_AN_API = (
    '{"from":"forms@example.com","to":["a@example.com"],"subject":"kök",'
    r'"tags":[{"name":"delivery_id","value":"d1"}],"text":"Ça\nfuit"}'
)
# Each digest is of what version 0.1.0 put on the wire for the same request.


@pytest.mark.parametrize(("files", "digest"), [((), "9a11364d10f85e39"), (FILES, "bda978e8e7d90ac8")])
async def test_over_smtp(files, digest):
    with SmtpServer() as server:
        async with opened("smtp", server.url) as provider:
            await provider.send("k1", FROZEN_FOR_SMTP.encode(), 1, files)
    assert sha256(server.emails[0].raw).hexdigest().startswith(digest)


async def test_through_an_api():
    with SandboxServer() as sandbox:
        async with opened("iresendly", sandbox.url) as provider:
            await provider.send("k1", FROZEN_FOR_AN_API.encode(), 1, FILES)
    assert sandbox.requests[0].body_hash.startswith("cc05f400d38cb5c4")
