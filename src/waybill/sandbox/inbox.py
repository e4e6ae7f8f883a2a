"""The inbox page: what the sandbox accepted, and the requests it saw."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from itertools import islice
from urllib.parse import quote

import msgspec
from aiohttp import web
from minijinja import Environment

from waybill.domain.send_contract import Attachment, listed
from waybill.sandbox.account import Account
from waybill.sandbox.feedback import iso_time
from waybill.sandbox.ledger import AcceptedEmail

ROWS = 100

# Reloads only when there is something new, so that it does not disturb reading or typing.
_SCRIPT = """
setInterval(async () => {
  const { seen, view } = document.body.dataset;
  const counts = await fetch("/_sandbox/counts").then((reply) => reply.json(), () => null);
  if (counts && counts[view] != seen && !document.querySelector("input:focus")) location.reload();
}, 2000);
"""
_SCRIPT_HASH = b64encode(sha256(_SCRIPT.encode()).digest()).decode()

# The frame that shows an email is sandboxed and inherits this policy, so an email runs no script and
# fetches nothing.
_SAFE_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    f"script-src 'sha256-{_SCRIPT_HASH}'; connect-src 'self'; form-action 'self'; base-uri 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


class Inbox:
    def __init__(self, account: Account) -> None:
        self._account = account
        page = files("waybill.sandbox").joinpath("inbox.html").read_text(encoding="utf-8")
        self._pages = Environment(templates={"inbox.html": page}, filters={"time": _time})

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/", self.emails),
            web.get("/inbox/requests", self.requests),
            web.get("/inbox/{id}", self.emails),
            web.get(r"/inbox/{id}/attachments/{index:\d{1,6}}", self.attachment),
            web.get("/favicon.ico", self.no_icon),
        ]

    async def emails(self, request: web.Request) -> web.Response:
        search = request.query.get("q", "").strip()
        newest_first = reversed(self._account.ledger.emails)
        shown = list(islice((e for e in newest_first if _mentions(e, search)), ROWS))
        opened = self._find(request) if "id" in request.match_info else next(iter(shown), None)
        return self._page(
            view="emails",
            search=search,
            emails=[_summary(accepted) for accepted in shown],
            opened=_detail(opened) if opened else None,
        )

    async def requests(self, _: web.Request) -> web.Response:
        recent = list(islice(reversed(self._account.ledger.requests), ROWS))
        return self._page(view="requests", requests=[msgspec.structs.asdict(r) for r in recent])

    async def attachment(self, request: web.Request) -> web.Response:
        attachments = self._find(request).email.attachments or []
        index = int(request.match_info["index"])
        if index >= len(attachments):
            raise web.HTTPNotFound(text="That email has no such attachment.")
        name = quote(attachments[index].filename or "attachment", safe="")
        return web.Response(
            body=_content(attachments[index]),
            content_type="application/octet-stream",
            headers={**_SAFE_HEADERS, "content-disposition": f"attachment; filename*=UTF-8''{name}"},
        )

    async def no_icon(self, _: web.Request) -> web.Response:
        """Keeps a browser's request out of the ledger and the rate window."""
        return web.Response(status=204)

    def _find(self, request: web.Request) -> AcceptedEmail:
        accepted = self._account.ledger.find(request.match_info["id"])
        if accepted is None:
            raise web.HTTPNotFound(text="The sandbox has no such email. It keeps only the newest ones.")
        return accepted

    def _page(self, **context: object) -> web.Response:
        page = self._pages.render_template(
            "inbox.html",
            script=_SCRIPT,
            profile=self._account.settings.profile,
            rate=self._account.settings.rate,
            counts=self._account.ledger.counts(),
            faults=len(self._account.faults.faults),
            **context,
        )
        return web.Response(text=page, content_type="text/html", headers=_SAFE_HEADERS)


def _time(at: float) -> str:
    return iso_time(at).replace("T", " ").removesuffix("Z")


def _mentions(accepted: AcceptedEmail, search: str) -> bool:
    if not search:
        return True
    email = accepted.email
    places = (accepted.id, accepted.delivery_id, email.subject, email.text, *email.recipients)
    return any(search.casefold() in place.casefold() for place in places if place)


def _content(attachment: Attachment) -> bytes:
    return bytes(attachment.content or b"")


def _summary(accepted: AcceptedEmail) -> dict[str, object]:
    email = accepted.email
    return {
        "id": accepted.id,
        "at": accepted.at,
        "subject": email.subject,
        "to": ", ".join(listed(email.to)),
        "preview": (email.text or "")[:120],
    }


def _detail(accepted: AcceptedEmail) -> dict[str, object]:
    email = accepted.email
    addresses = {
        "From": email.sender,
        "To": email.to,
        "Cc": email.cc,
        "Bcc": email.bcc,
        "Reply to": email.reply_to,
    }
    fields: dict[str, object] = {
        **{name: ", ".join(listed(value)) for name, value in addresses.items()},
        "Accepted": f"{_time(accepted.at)} UTC",
        "Scheduled": email.scheduled_at and email.scheduled_at.isoformat(),
        "Email id": accepted.id,
        "Idempotency key": accepted.key,
    }
    return {
        "id": accepted.id,
        "subject": email.subject,
        "fields": [*fields.items(), *(email.headers or {}).items()],
        "tags": list(email.tag_map.items()),
        "html": email.html,
        "text": email.text,
        "attachments": [
            {"name": each.filename or "attachment", "size": len(_content(each))}
            for each in email.attachments or ()
        ],
    }
