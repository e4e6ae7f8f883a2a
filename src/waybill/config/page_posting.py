"""What would go wrong between a page's Send button and the email, apart from routing."""

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from waybill.config.page_forms import PageForm
from waybill.config.settings import Settings
from waybill.domain.form_fields import flatten
from waybill.domain.form_reading import read_form
from waybill.domain.hidden import HONEYPOT, TOKEN_FIELDS
from waybill.domain.origins import needs_page, origin_of

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def posting_faults(settings: Settings, page: PageForm) -> Iterator[str]:
    for check in (_request, _charset, _fields, _next, _spam):
        yield from check(settings, page)


def _request(settings: Settings, page: PageForm) -> Iterator[str]:
    if page.attributes.get("method", "").lower() != "post":
        yield 'add method="post" to <form>.'
    enctype = page.attributes.get("enctype", "").lower()
    if any(control.kind == "file" for control in page.controls.values()) and enctype != "multipart/form-data":
        yield 'add enctype="multipart/form-data" to <form>, or a browser sends a file\'s name and not the file.'
    elif enctype == "text/plain":
        yield 'remove enctype="text/plain": it does not keep fields apart, so every post is refused.'
    public = settings.intake.public_url
    if public and _on_loopback(_action_origin(page)) and not _on_loopback(origin_of(public)):
        yield f'its action is on the visitor\'s own computer. Write action="{public}/forms/{page.target}".'


def _charset(settings: Settings, page: PageForm) -> Iterator[str]:
    setting, told = f"forms.{page.target}.charset", settings.forms[page.target].charset
    if page.control("_charset_") or page.charset == (told or "utf-8") or (told and not page.charset):
        return
    if told:
        yield f"it posts in {page.charset}, but {setting} is {told}, which would garble accents. Change it."
        return
    fault = f"posts in {page.charset}" if page.charset else "declares no charset"
    yield (
        f'it {fault}, so a message with "é" or a curly apostrophe would be refused. Add accept-charset="utf-8" '
        f'to <form>. If the page cannot be changed, set {setting} = "{page.charset or "windows-1252"}".'
    )


def _fields(settings: Settings, page: PageForm) -> Iterator[str]:
    for control_tag in page.unnamed:
        yield f"give {control_tag} a name, or what a visitor puts there is not sent."
    sample = {
        control.name: "a@example.org" if "email" in name + control.kind else "a"
        for name, control in page.controls.items()
    }
    asking = [name for name, value in sample.items() if "@" in value]
    if asking and not read_form(flatten(sample), (), ("",)).content.reply_to:
        yield f'rename the field "{asking[0]}" to "email", or staff cannot reply to it.'
    for subject in (*_values(page, "_subject"), *_values(page, "subject")):
        for name in re.findall(r"\{\{([^{}]+)\}\}", subject):
            if not page.control(name):
                yield f'its subject names "{name.strip()}", which is not one of its fields.'
    if _values(page, "_cc"):
        yield "_cc adds no recipient. Remove it, and put the address in a queue's `to`."


def _next(settings: Settings, page: PageForm) -> Iterator[str]:
    """A page that posts to its own host tells intake where it is, and needs no permission."""
    action, allowed = _action_origin(page), settings.intake.allowed_origins
    for wanted in map(str.strip, _values(page, "_next")):
        origin = origin_of(f"https:{wanted}" if wanted.startswith("//") else wanted)
        if needs_page(wanted):
            if action:
                yield (
                    f'_next="{wanted}" would be ignored, as a browser does not say which folder the page is in. '
                    "Write its whole address, and list its site in intake.allowed_origins."
                )
        elif origin:
            if origin not in (*allowed, action, origin_of(settings.public_url)):
                yield f'_next would be ignored. Add "{origin}" to intake.allowed_origins.'
        elif not wanted.startswith("/"):
            yield f'_next="{wanted}" is not a web address, and would be ignored.'
        elif action and not allowed:
            yield "_next would be ignored. Add this page's site to intake.allowed_origins."


def _spam(settings: Settings, page: PageForm) -> Iterator[str]:
    honeypot = page.control(HONEYPOT)
    if honeypot and (
        honeypot.required or (honeypot.kind == "hidden" and honeypot.choices not in ([], ["false"]))
    ):
        yield f"{HONEYPOT} must be left empty, or every form is held as spam."
    checked = settings.intake.spam_check.secret and settings.forms[page.target].spam_check
    if checked and not page.has_widget and not any(map(page.control, TOKEN_FIELDS)):
        yield (
            "it has no spam check widget, so every form would be held as spam. "
            f"Add one, or set forms.{page.target}.spam_check = false."
        )


def _values(page: PageForm, name: str) -> list[str]:
    control = page.control(name)
    return control.choices if control else []


def _action_origin(page: PageForm) -> str:
    return origin_of(page.attributes.get("action", "").strip())


def _on_loopback(origin: str) -> bool:
    return urlsplit(origin).hostname in _LOOPBACK
