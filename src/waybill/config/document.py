"""A settings file as text and as TOML, and the paths in it."""

import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any, TypeVar

import webencodings
from pydantic import BaseModel

from waybill.errors import SettingsError

T = TypeVar("T")
Key = tuple[str | int, ...]


def parsed(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise SettingsError(f"There is no {path}. Run `waybill init .` to write one, or pass --config FILE.")
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}.{_lookalike(text, str(error))}") from None


def _lookalike(text: str, error: str) -> str:
    """A pasted no-break space or curly quote cannot be told from the plain one by eye."""
    if place := re.search(r"line (\d+), column (\d+)", error):
        character = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if not character.isascii() and not character.isalnum():
            return (
                f" It has a {unicodedata.name(character, 'hidden character').lower()} there. Type it afresh."
            )
    return ""


def read_text(path: Path) -> str:
    """The same text however an editor saved it, so that a revision does not depend on the machine."""
    try:
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SettingsError(f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def anchored(value: T, folder: Path) -> T:
    changed: Any = value
    if isinstance(value, Path):
        changed = folder / value.expanduser()
    elif isinstance(value, dict):
        changed = {key: anchored(item, folder) for key, item in value.items()}
    elif isinstance(value, list):
        changed = [anchored(item, folder) for item in value]
    elif isinstance(value, BaseModel):
        moved = {key: new for key, old in value if (new := anchored(old, folder)) != old}
        changed = value.model_copy(update=moved)
    return changed  # type: ignore[no-any-return]
