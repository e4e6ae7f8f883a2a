"""The verdict on a text."""

from typing import NamedTuple

from waybill.domain.spelling import Keywords, caseless

_ALWAYS = {"gas": Keywords(["smell gas", "gas leak"]), "fire": Keywords(["on fire"])}


class Verdict(NamedTuple):
    kind: str = ""  # none, if nothing was found
    sure: bool = False


class Detector:
    def judge(self, text: str) -> Verdict:
        text = caseless(text)
        return next((Verdict(kind, True) for kind, each in _ALWAYS.items() if each.found_in(text)), Verdict())
