"""`waybill sandbox`: a local email provider."""

import json
import secrets
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from waybill.cli.app import app
from waybill.errors import SettingsError

if TYPE_CHECKING:
    from waybill.sandbox import Account, Fault
    from waybill.sandbox.webhooks import Webhooks


class Profile(StrEnum):
    IRESENDLY = "iresendly"
    RESEND = "resend"


@app.command()
def sandbox(
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where to listen.")] = "127.0.0.1:8025",
    profile: Annotated[Profile, typer.Option(help="The provider to imitate.")] = Profile.IRESENDLY,
    rate: Annotated[int, typer.Option(min=0, help="Requests a second; 0 is no limit.")] = 10,
    daily_quota: Annotated[int | None, typer.Option(min=0, help="Emails a day.")] = None,
    monthly_quota: Annotated[int | None, typer.Option(min=0, help="Emails a month.")] = None,
    api_key: Annotated[
        str | None,
        typer.Option(envvar="WAYBILL_SANDBOX_API_KEY", help="The one key to accept. Default: any, or none."),
    ] = None,
    faults: Annotated[Path | None, typer.Option(metavar="FILE", help="A JSON list of faults.")] = None,
    webhook_url: Annotated[str | None, typer.Option(help="Where to post signed feedback.")] = None,
    webhook_secret: Annotated[
        str | None, typer.Option(envvar="WAYBILL_SANDBOX_WEBHOOK_SECRET", help="The whsec_ signing secret.")
    ] = None,
    latency: Annotated[float, typer.Option(min=0, help="Seconds that each request takes.")] = 0.0,
    keep: Annotated[int, typer.Option(min=1, help="How many emails and requests to keep.")] = 10_000,
    seed: Annotated[int | None, typer.Option(help="Makes ids and random faults repeatable.")] = None,
    config: Annotated[
        Path | None,
        typer.Option(
            envvar="WAYBILL_CONFIG", metavar="FILE", help="Not read: the sandbox needs no settings."
        ),
    ] = None,
) -> None:
    """Run a local email provider with an inbox and scripted faults. No real email is sent."""
    import uvloop

    from waybill.sandbox import Account
    from waybill.sandbox.settings import changed
    from waybill.sandbox.webhooks import Webhooks, WebhookSettings

    host, port = _address(listen)
    seed = secrets.randbits(64) if seed is None else seed
    account = Account(seed=seed, keep=keep)
    account.configure(
        profile=profile.value,
        rate=rate,
        daily_quota=daily_quota,
        monthly_quota=monthly_quota,
        api_key=api_key,
        latency=latency,
    )
    if faults:
        account.script(*_read_faults(faults))
    webhooks = Webhooks(changed(WebhookSettings(), {"url": webhook_url, "secret": webhook_secret}), seed=seed)
    uvloop.run(_serve_until_stopped(account, host, port, webhooks))


def _address(listen: str) -> tuple[str, int]:
    wrong = SettingsError(f"--listen takes HOST:PORT, such as 127.0.0.1:8025, not {listen!r}.")
    try:
        parts = urlsplit(f"//{listen}")
        host, port = parts.hostname, parts.port
    except ValueError:
        raise wrong from None
    if not host or port is None:
        raise wrong
    return host, port


def _read_faults(path: Path) -> "list[Fault]":
    import msgspec

    from waybill.sandbox import Fault

    try:
        return msgspec.convert(json.loads(path.read_bytes()), list[Fault])
    except OSError as error:
        raise SettingsError(f"Cannot read the faults in {path}: {error.strerror}.") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise SettingsError(f"{path} is not a JSON list of faults: {error}") from None


async def _serve_until_stopped(account: "Account", host: str, port: int, webhooks: "Webhooks") -> None:
    import asyncio
    import signal

    from waybill.sandbox.server import serve

    stopped = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, stopped.set)
    async with serve(account, host, port, webhooks=webhooks) as url:
        typer.echo(f"The {account.settings.profile} sandbox and its inbox are at {url}")
        await stopped.wait()
