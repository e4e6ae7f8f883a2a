"""Sign-in sessions. A cookie holds only a random name, and everything it stands for stays in memory."""

import asyncio
import secrets
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from waybill.admin.tokens import Principal, Tokens
from waybill.audit import NotFoundError

LIFETIME_S = 12 * 3_600
_SESSIONS_PER_TOKEN = 200
_STORED_PER_SESSION = 100

T = TypeVar("T")


class Notice(NamedTuple):
    tone: str
    text: str


@dataclass
class Session:
    principal: Principal
    notice: Notice | None = None
    """For the next page to show, once."""
    forms_read: set[str] = field(default_factory=set)
    """Those whose reading by this sign-in is on record."""
    _stored: dict[str, object] = field(default_factory=dict)

    def store(self, value: object, seconds: float = 3_600) -> str:
        """Gives a handle to put in a URL, in place of what must not be there."""
        if len(self._stored) >= _STORED_PER_SESSION:
            self.forget(next(iter(self._stored)))
        handle = secrets.token_urlsafe(12)
        self._stored[handle] = value
        asyncio.get_running_loop().call_later(seconds, self.forget, handle)
        return handle

    def load(self, handle: str, kind: type[T]) -> T:
        if not isinstance(value := self._stored.get(handle), kind):
            raise NotFoundError("This page has expired, or belongs to another sign-in. Start again.")
        return value

    def forget(self, handle: str) -> None:
        self._stored.pop(handle, None)


class Sessions:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._by_cookie: dict[str, Session] = {}
        self._by_bearer: dict[Principal, Session] = {}

    def sign_in(self, token: str) -> str | None:
        """Gives the cookie's value, if the token is good."""
        if (principal := self._tokens.identify(token)) is None:
            return None
        theirs = [cookie for cookie, session in self._by_cookie.items() if session.principal == principal]
        if len(theirs) >= _SESSIONS_PER_TOKEN:
            self.sign_out(theirs[0])
        cookie = new_cookie()
        self._by_cookie[cookie] = Session(principal)
        asyncio.get_running_loop().call_later(LIFETIME_S, self.sign_out, cookie)
        return cookie

    def sign_out(self, cookie: str) -> None:
        self._by_cookie.pop(cookie, None)

    def of_cookie(self, cookie: str) -> Session | None:
        """The token is looked up each time, so that revoking it ends its sessions at once."""
        session = self._by_cookie.get(cookie)
        if session and self._tokens.with_digest(session.principal.digest) != session.principal:
            self.sign_out(cookie)
            return None
        return session

    def of_bearer(self, principal: Principal) -> Session:
        return self._by_bearer.setdefault(principal, Session(principal))


def new_cookie() -> str:
    return secrets.token_urlsafe(32)
