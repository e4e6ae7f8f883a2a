"""Tokens for SASL OAUTHBEARER, from an OIDC provider's client credentials grant."""

import threading
import time
from urllib.parse import quote_plus

import httpx
import msgspec
from kafka.net.sasl.oauth import AbstractTokenProvider

from waybill.adapters.tls import tls_context
from waybill.config.kafka import KafkaSettings
from waybill.errors import UnavailableError

_TIMEOUT_S = 3
# A client logs in again when 85% of what its token had left has passed, and must get a new one then.
_REUSED_FOR = 0.5


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 60


class _Refusal(msgspec.Struct):
    error: str


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """All the clients of one connection share a token, each from its own thread."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._token = ""
        self._renew_at = 0.0

    def token(self) -> str:
        with self._lock:
            if time.monotonic() >= self._renew_at:
                grant = self._ask()
                self._token = grant.access_token
                self._renew_at = time.monotonic() + grant.expires_in * _REUSED_FOR
            return self._token

    def extensions(self) -> dict[str, str]:
        return self._settings.oauth_extensions

    def forget(self) -> None:
        self._renew_at = 0.0

    def _ask(self) -> _Grant:
        from waybill.adapters.http_client import proxy_for  # slow to load, and few clusters use OAuth

        kafka = self._settings
        # RFC 6749, 2.3.1: both are form-encoded before they go in the header.
        login = quote_plus(kafka.username), quote_plus(kafka.password.get_secret_value())
        form = {"grant_type": "client_credentials"} | (
            {"scope": kafka.oauth_scope} if kafka.oauth_scope else {}
        )
        url = kafka.oauth_token_url
        try:
            with httpx.Client(proxy=proxy_for(url), verify=tls_context(None), trust_env=False) as client:
                answer = client.post(url, data=form, auth=login, timeout=_TIMEOUT_S)
            if answer.is_client_error:
                code = msgspec.json.decode(answer.content, type=_Refusal).error[:60]
                raise UnavailableError(
                    f"The identity provider refused a token for Kafka ({code}). "
                    "Check username, password and oauth_scope under [kafka]."
                )
            return msgspec.json.decode(answer.raise_for_status().content, type=_Grant, strict=False)
        except (httpx.HTTPError, msgspec.DecodeError) as error:
            raise UnavailableError(
                f"The identity provider gave no token for Kafka ({type(error).__name__}). "
                "Check that it is up, and kafka.oauth_token_url."
            ) from None
