"""Form builders that put every field inside a group: `contact[email]`, or `payload.data.Email` in JSON."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from waybill.domain.spelling import fold

ADDRESS_FIELDS = ("_replyto", "email", "emailaddress", "youremail", "youremailaddress", "replyto")
NAME_FIELDS = ("name", "fullname", "yourname")

_USUAL = frozenset((*ADDRESS_FIELDS, *NAME_FIELDS, "message", "category"))
_WRAPPERS = ("data", "fields", "formfields", "formdata", "form", "contactform", "payload")
_VISITORS = ("contact", "tenant", "resident", "visitor", "customer", "user", "sender", "applicant")
# Elementor's webhook describes each field, and has the answer under `[value]`.
_BRACKETED = re.compile(r"(.+?)\[([^\[\]]+)\](?:\[value\])?(?:\[\])?")
_DOTTED = re.compile(r"(\S+?)\.([^.\s][^.]*)(?:\.value)?")


def unwrapped(names: Sequence[str]) -> dict[str, str]:
    """From the folded name of each field in the group that holds the form, to its folded name within it."""
    groups: dict[str, dict[str, str]] = {}
    for name in names:
        group, inner = _split(name)
        groups.setdefault(group, {})[fold(name)] = inner
    wrapper = _wrapper(groups)
    plain = dict(groups[wrapper]) if wrapper else {}
    if "name" in groups.get("", ()) and "name" in plain.values():
        plain["name"] = "formname"  # beside the group, it is what a builder calls the form itself
    return plain | _strays(groups, taken={*plain.values(), *groups.get("", ())})


def _wrapper(groups: Mapping[str, Mapping[str, str]]) -> str:
    """`landlord[email]` beside the visitor's own fields, or beside `tenant[email]`, is another's address."""
    usual = [group for group, names in groups.items() if _USUAL.intersection(names.values())]
    known = [group for group in usual if _last_word(group) in _WRAPPERS]
    if known and "message" not in groups.get("", ()):
        return max(known, key=lambda group: (len(_USUAL.intersection(groups[group].values())), len(group)))
    if len(usual) > 1 or any("email" in name for name in groups.get("", ())):
        usual = [group for group in usual if "message" in groups[group].values()]
    return usual[0] if len(usual) == 1 else ""


def _strays(groups: Mapping[str, Mapping[str, str]], taken: set[str]) -> dict[str, str]:
    """The one category, and the visitor's one address and name, in a form that is only partly grouped."""
    own = [group for group in groups if _last_word(group) in _WRAPPERS + _VISITORS]
    strays: dict[str, str] = {}
    for meanings, among in ((("category",), groups), (ADDRESS_FIELDS, own), (NAME_FIELDS, own)):
        found = {full: name for group in among for full, name in groups[group].items() if name in meanings}
        if len(found) == 1 and taken.isdisjoint(meanings):
            strays |= found
    return strays


def _last_word(group: str) -> str:
    return fold(re.split(r"[.\[]", group)[-1])


@lru_cache(maxsize=512)
def _split(name: str) -> tuple[str, str]:
    found = _BRACKETED.fullmatch(name) or _DOTTED.fullmatch(name)
    return (found[1], fold(found[2])) if found else ("", fold(name))


class Aliased(dict[str, list[str]]):
    """Lists each answer once, under its plain name. Settings may still call it by its full one."""

    def __init__(self, answers: Mapping[str, list[str]], plain_names: Mapping[str, str]) -> None:
        super().__init__(answers)
        self._by_full_name = {full: answers[plain] for full, plain in plain_names.items() if plain in answers}

    def __missing__(self, name: str) -> list[str]:
        return self._by_full_name[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self._by_full_name

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401
