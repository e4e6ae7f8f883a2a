"""What HTTP and SMTP providers share: their limits, and what a broken link or a refused account means."""

import socket
import ssl

from msgspec.structs import replace

from waybill.config.providers import ProviderSettings
from waybill.domain.events import Reason
from waybill.domain.replies import Processed, Refusal, Traits

_CAUSES = (
    (ssl.SSLCertVerificationError, "invalid_certificate"),
    (ssl.SSLError, "tls_failed"),
    (socket.gaierror, "unknown_host"),
    (ConnectionRefusedError, "connection_refused"),
    (TimeoutError, "timeout"),
)
_SLOWEST_BYTES_PER_S = 125_000  # 1 Mbit/s. The largest email then stays inside a key's margin of ten minutes.


def traits_without_keys(settings: ProviderSettings) -> Traits:
    """A crash leaves in doubt all that is on the wire, so such a provider keeps to `connections`."""
    return Traits(
        endpoint=f"{settings.kind} {settings.address}",
        max_batch=1,
        key_memory_ms=0,
        max_in_flight=settings.connections,
        connections=settings.connections,
        max_email_bytes=settings.max_email_size,
        is_email=settings.is_email,
    )


def upload_seconds(size: int) -> float:
    """What a request's size adds to its deadline."""
    return size / _SLOWEST_BYTES_PER_S


def broken_link(
    error: BaseException, *, in_doubt: bool, uploading: bool = False, proxied: bool = False
) -> Refusal:
    """`in_doubt` says that the provider may have had the whole request, and `uploading` that it had a part."""
    reason = Reason.NO_REPLY if in_doubt else Reason.UNREACHABLE
    name = "proxy_" * proxied + _cause(error)
    return Refusal(reason=reason, error_name=name, in_doubt=in_doubt, may_be_the_files=uploading)


def blaming_the_email(outcome: Processed | Refusal) -> Processed | Refusal:
    """For a program's email, whose own From may be all that the account lacks."""
    if (
        isinstance(outcome, Refusal)
        and outcome.reason is Reason.ACCOUNT_FAULT
        and outcome.status not in (401, 535)
    ):
        return replace(outcome, may_be_the_email=True)
    return outcome


def describe(settings: ProviderSettings, refusal: Refusal, advice: str = "") -> str:
    """A failed check, for a person."""
    detail = f"{refusal.status or ''} {refusal.error_name}".strip()
    if advice:
        return f"{settings.address} refused the account ({detail}). {advice}."
    if refusal.reason in (Reason.DAILY_QUOTA, Reason.MONTHLY_QUOTA):
        return f"{settings.address} says that the account's quota is spent ({detail}). Wait, or raise it."
    if refusal.reason is Reason.ACCOUNT_FAULT:
        return f"{settings.address} refused the account ({detail}). Check url, sender and {settings.login}."
    if refusal.reason is Reason.UNREACHABLE:
        tls = refusal.error_name.endswith(("invalid_certificate", "tls_failed", "starttls_not_offered"))
        route = "HTTPS_PROXY and NO_PROXY" if refusal.error_name.startswith("proxy_") else "the network"
        advice = "Check the url's scheme and port, and ca_file" if tls else f"Check url and {route}"
        return f"Could not connect to {settings.address} ({detail}). {advice}."
    return f"{settings.address} gave no clear answer ({detail}). Check url, or try again later."


def _cause(error: BaseException | None) -> str:
    """Goes by type, since an exception's text can quote the reply."""
    while error is not None:
        for kind, name in _CAUSES:
            if isinstance(error, kind):
                return name
        error = error.__cause__
    return "connection_failed"
