"""The names of text encodings."""

import webencodings

_WEB_ONLY = ("replacement", "x-user-defined")


def encoding_named(label: str) -> webencodings.Encoding | None:
    """By the labels that browsers use, in which `iso-8859-1` means `windows-1252`."""
    named = webencodings.lookup(label)
    return None if named is None or named.name in _WEB_ONLY else named
