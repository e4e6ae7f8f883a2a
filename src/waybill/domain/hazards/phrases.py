"""The few phrases that page whatever the model makes of the rest."""

import re

from stringzilla import contains

# Each is looked for only in the sentences that have one of its words, which is many times quicker.
_ALWAYS = [
    (kind, word, re.compile(rf"\b(?:{phrases})\b"))
    for kind, word, phrases in (
        ("gas", "gas", "smell gas|smells (?:of|like) gas|(?:theres|there is|have) a gas leak|huele a gas"),
        ("fire", "fire", "(?:is|are|its) on fire|(?:theres|there is) a fire(?: in| on| at| *$)"),
        ("fire", "incendio", "hay un incendio"),
        ("fire", "fuego", "hay fuego"),
        ("flood", "ceiling", r"(?:(?<!\w )water|waters|water is) (?:coming|pouring) through \w+ ceiling"),
        ("carbon_monoxide", "going off", "(?:co|monoxide) (?:alarm|detector)(?:s| is)? going off"),
    )
]
_DENIAL = re.compile(
    r"\b(?:no|not|never|dont|cant|cannot|didnt|doesnt|couldnt|nobody|nothing|without|if|whether|case|should"
    r"|ni|nunca|sin|si|caso)(?: \w+){0,3} \Z"
)
_DENIAL_REACH = 40


def certain_kind(plain_text: str) -> str:
    """One that is denied, or only supposed, is left to the model. A comma ends a denial: it leaves two spaces."""
    for kind, word, pattern in _ALWAYS:
        if contains(plain_text, word):
            for sentence in plain_text.split("\n"):
                if word in sentence and _affirms(sentence, pattern):
                    return kind
    return ""


def _affirms(sentence: str, pattern: re.Pattern[str]) -> bool:
    starts = [found.start() for found in pattern.finditer(sentence)]
    return any(not _DENIAL.search(sentence, max(0, at - _DENIAL_REACH), at) for at in starts)
