"""Registers a schema with a Confluent-compatible Schema Registry."""

import json
from http import HTTPStatus
from typing import Any

import httpx

from waybill.adapters.http_client import proxy_for
from waybill.adapters.tls import tls_context
from waybill.errors import UnavailableError

_TIMEOUT_S = 10
_LOGIN = "Check the login in feed.schema_registry_url, and that it may write that subject."
_FIXES = {
    HTTPStatus.UNAUTHORIZED: _LOGIN,
    HTTPStatus.FORBIDDEN: _LOGIN,
    HTTPStatus.CONFLICT: "That subject holds an incompatible schema. Delete it, or choose another feed.topic.",
    HTTPStatus.UNPROCESSABLE_ENTITY: "Let that subject take Avro schemas, or choose another feed.topic.",
}
_CHECK = "Check the registry, and feed.schema_registry_url."


async def framing(url: str, subject: str, schema: Any) -> bytes:
    """The bytes that start a value in Confluent's wire format. Registering a schema again changes nothing."""
    given = httpx.URL(url)
    base = given.copy_with(userinfo=b"")  # httpx logs a URL whole
    try:
        async with httpx.AsyncClient(
            base_url=base,
            auth=(given.username, given.password) if given.userinfo else None,
            verify=tls_context(None),
            proxy=proxy_for(url),
            trust_env=False,
            timeout=_TIMEOUT_S,
        ) as client:
            reply = await client.post(
                f"subjects/{subject}/versions",
                content=json.dumps({"schema": json.dumps(schema)}),
                headers={"content-type": "application/vnd.schemaregistry.v1+json"},
            )
    except httpx.HTTPError as error:
        cause = str(error) or type(error).__name__
        raise UnavailableError(f"The Schema Registry at {base} did not answer ({cause}). {_CHECK}") from None
    answer = _object_in(reply)
    if reply.is_success and isinstance(number := answer.get("id"), int) and 0 <= number < 2**31:
        return b"\0" + number.to_bytes(4)
    said = f"{reply.status_code} {str(answer.get('message', ''))[:200]}".strip()
    fix = next((fix for status, fix in _FIXES.items() if status == reply.status_code), _CHECK)
    raise UnavailableError(f"The Schema Registry at {base} did not register {subject} ({said}). {fix}")


def _object_in(reply: httpx.Response) -> dict[str, Any]:
    try:
        answer = reply.json()
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) else {}
