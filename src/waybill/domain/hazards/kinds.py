"""The kinds of hazard. Events store these names."""

OTHER = "other"

KINDS = {
    "gas": "a gas leak",
    "carbon_monoxide": "carbon monoxide",
    "fire": "fire or smoke",
    "electrical": "dangerous electrics",
    "flood": "uncontained water",
    "sewage": "sewage",
    "collapse": "a collapse",
    "trapped": "someone trapped",
    "insecure": "a home that cannot be secured",
    "no_heat": "no heat",
    "no_water": "no water",
    "no_power": "no power",
    OTHER: "something like an example in the settings",
}

LEARNT = tuple(kind for kind in KINDS if kind != OTHER)
"""Those that the model tells apart, in the order of its weights."""


def in_words(kind: str) -> str:
    """Another producer may store a kind of its own."""
    return KINDS.get(kind, kind)
