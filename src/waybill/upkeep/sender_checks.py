"""A sender domain's SPF, DKIM and DMARC records. They bear on reaching an inbox, not on sending."""

import base64
import re
from collections.abc import Awaitable, Callable, Sequence

from waybill.errors import UnavailableError
from waybill.upkeep.findings import Finding, Grade

Lookup = Callable[[str], Awaitable[list[str]]]
"""A name's TXT records. Raises `UnavailableError` if DNS does not say."""

_RESERVED = re.compile(r"(.*\.)?(example\.(com|net|org)|example|test|invalid|localhost)", re.IGNORECASE)
_SPF_REFERENCE = re.compile(r"(?:[+~?-]?include:|redirect=)(\S+)")
_SPF_LOOKUP = re.compile(r"[+~?-]?(?:include:|exists:|redirect=|(?:a|mx|ptr)(?:[:/]|$))")
_MAX_SPF_LOOKUPS = 10
_FROM_THE_PROVIDER = "that your provider shows for this domain"


def is_reserved(domain: str) -> bool:
    return bool(_RESERVED.fullmatch(domain))


async def check_sender(domain: str, selectors: Sequence[str], lookup: Lookup) -> list[Finding]:
    try:
        spf = await _check_spf(domain, lookup)
        dkim = [await _check_dkim(f"{selector}._domainkey.{domain}", lookup) for selector in selectors]
        unnamed = Finding("dkim", Grade.SKIP, f"No selector is known for {domain}.", "Pass --dkim-selector.")
        return [spf, *(dkim or [unnamed]), await _check_dmarc(domain, lookup)]
    except UnavailableError as error:
        return [Finding.failed("dns", error)._replace(grade=Grade.SKIP)]


async def _check_spf(domain: str, lookup: Lookup) -> Finding:
    """SPF is judged on the return path, which Resend puts on the subdomain `send`."""
    for name in (f"send.{domain}", domain):
        if records := await _spf_records(name, lookup):
            return await _judge_spf(name, records, lookup)
    fix = f"Add the v=spf1 TXT record {_FROM_THE_PROVIDER}."
    return Finding("spf", Grade.FAIL, f"Neither {domain} nor send.{domain} has an SPF record.", fix)


async def _judge_spf(name: str, records: list[str], lookup: Lookup) -> Finding:
    if records[1:]:
        return Finding("spf", Grade.FAIL, f"{name} has {len(records)} SPF records.", "Merge them into one.")
    terms = records[0].split()
    if {"all", "+all"} & set(terms):
        return Finding(
            "spf", Grade.FAIL, f"{name} lets anyone send as it.", "End its record with ~all or -all."
        )
    lookups = 0
    while terms:
        term = terms.pop()
        lookups += bool(_SPF_LOOKUP.match(term))
        if lookups > _MAX_SPF_LOOKUPS:
            detail = f"The SPF record of {name} takes more than {_MAX_SPF_LOOKUPS} DNS lookups."
            return Finding(
                "spf", Grade.FAIL, detail, "Remove the includes of services that you no longer use."
            )
        if (found := _SPF_REFERENCE.fullmatch(term)) and "%" not in term:
            if len(included := await _spf_records(found[1], lookup)) != 1:
                detail = (
                    f"{name} refers to {found[1]!r}, which has {len(included)} SPF records and needs one."
                )
                return Finding("spf", Grade.FAIL, detail, "Correct that name, or remove it.")
            terms += included[0].split()
    return Finding("spf", Grade.OK, f"{name} has one SPF record, within the limit on lookups.")


async def _spf_records(name: str, lookup: Lookup) -> list[str]:
    return [text for text in map(str.lower, await lookup(name)) if text.split()[:1] == ["v=spf1"]]


async def _check_dkim(name: str, lookup: Lookup) -> Finding:
    keys = ["".join(tags["p"].split()) for tags in map(_tags, await lookup(name)) if "p" in tags]
    if len(keys) != 1:
        fault = f"has {len(keys) or 'no'} DKIM keys"
    elif not keys[0]:
        fault = "has a key that was revoked"
    elif not _is_whole(keys[0]):
        fault = "has a key that is cut short or miscopied"
    else:
        return Finding("dkim", Grade.OK, f"{name} has a key.")
    return Finding("dkim", Grade.FAIL, f"{name} {fault}.", f"Publish there the one key {_FROM_THE_PROVIDER}.")


def _is_whole(key: str) -> bool:
    """An Ed25519 key is 32 bytes. An RSA key is a DER sequence, which begins with its own length."""
    try:
        data = base64.b64decode(key + "=" * (-len(key) % 4), validate=True)
    except ValueError:
        return False
    header = {b"\x30\x81": 3, b"\x30\x82": 4}.get(data[:2])
    return int.from_bytes(data[2:header]) == len(data) - header if header else len(data) == 32


async def _check_dmarc(domain: str, lookup: Lookup) -> Finding:
    """A subdomain with no policy of its own comes under that of a parent."""
    labels = domain.split(".")
    for depth in range(max(len(labels) - 1, 1)):
        name = ".".join(["_dmarc", *labels[depth:]])
        if records := [tags for tags in map(_tags, await lookup(name)) if tags.get("v") == "DMARC1"]:
            return _judge_dmarc(name, records, inherited=depth > 0)
    fix = f'Add a TXT record at _dmarc.{domain}, such as "v=DMARC1; p=none; rua=mailto:dmarc@{domain}".'
    return Finding("dmarc", Grade.FAIL, f"{domain} has no DMARC policy.", fix)


def _judge_dmarc(name: str, records: list[dict[str, str]], inherited: bool) -> Finding:
    if records[1:]:
        return Finding("dmarc", Grade.FAIL, f"{name} has {len(records)} DMARC records.", "Keep only one.")
    policy = ((inherited and records[0].get("sp")) or records[0].get("p", "")).lower()
    if policy in ("quarantine", "reject"):
        return Finding("dmarc", Grade.OK, f"{name} has the policy {policy}.")
    if policy == "none":
        fix = "Once its reports show that your own mail passes, change the policy to quarantine."
        return Finding("dmarc", Grade.WARN, f"{name} has the policy none, which stops no forgery.", fix)
    return Finding(
        "dmarc", Grade.FAIL, f"{name} has no valid policy.", "Set p to none, quarantine or reject."
    )


def _tags(record: str) -> dict[str, str]:
    pairs = (tag.partition("=") for tag in record.split(";"))
    return {name.strip().lower(): value.strip() for name, _, value in pairs}
