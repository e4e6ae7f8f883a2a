"""`waybill doctor`: the live set-up."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, Json, app

if TYPE_CHECKING:
    from waybill.upkeep.findings import Finding


@app.command()
def doctor(
    dns: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="The DNS server to ask, by its IP address.")
    ] = None,
    dkim_selector: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="What comes before ._domainkey. Repeatable.")
    ] = None,
    no_dns: Annotated[bool, typer.Option("--no-dns", help="Leave out the sender's domain.")] = False,
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Check Kafka, workers, audit, disk, clocks, providers, alerts, links and the sender's DNS. Sends no mail."""
    import asyncio

    from waybill.cli.wiring.doctor import check_delivery, check_senders
    from waybill.config.load import load_settings
    from waybill.upkeep.findings import Grade

    settings = load_settings(config)
    sender = [] if no_dns else asyncio.run(check_senders(settings, dns, dkim_selector or []))
    delivery = asyncio.run(check_delivery(config, settings))
    failures = sum(finding.grade == Grade.FAIL for finding in delivery)
    if as_json:
        sections = {"delivery": [f._asdict() for f in delivery], "sender": [f._asdict() for f in sender]}
        print(json.dumps({"ok": not failures, **sections}))
    else:
        _show("Delivery", delivery)
        _show("The sender's domain (these do not decide the exit status)", sender)
        print(_verdict(delivery, failures))
    raise typer.Exit(1 if failures else 0)


def _verdict(delivery: list["Finding"], failures: int) -> str:
    if failures:
        return f"Checks of delivery that failed: {failures}."
    warned = [finding.check for finding in delivery if finding.grade == "warn"]
    return (
        f"No check of delivery failed, but see: {', '.join(warned)}."
        if warned
        else "Waybill is fit to deliver."
    )


def _show(title: str, findings: list["Finding"]) -> None:
    if not findings:
        return
    width = max(len(finding.check) for finding in findings)
    print(title)
    for check, grade, detail, fix in findings:
        print(f"  {grade if grade in ('ok', 'skip') else grade.upper():4}  {check:{width}}  {detail}")
        if fix:
            print(f"  {'':{width + 6}}  Fix: {fix}")
    print()
