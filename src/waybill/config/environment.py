"""Settings from the environment: `WAYBILL_QUEUES__LEASING__MAX_ATTEMPTS`."""

import json
from collections.abc import Mapping
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from waybill.config.document import Key
from waybill.config.providers import ProviderSettings, fields_of_every_kind
from waybill.domain.spelling import did_you_mean
from waybill.errors import SettingsError

PREFIX = "WAYBILL_"


def override(root: type[BaseModel], document: dict[str, Any], environ: Mapping[str, str]) -> dict[Key, str]:
    """Writes each variable into the document, and gives the variable behind each key that it set or made."""
    origins: dict[Key, str] = {}
    is_whole = root.model_config.get("extra") == "forbid"
    for variable in sorted(name for name in environ if name.upper().startswith(PREFIX)):
        words = variable[len(PREFIX) :].lower().split("__")
        try:
            if words[0] in root.model_fields or (len(words) > 1 and is_whole):
                origins |= dict.fromkeys(_set(root, document, words, environ[variable]), variable)
            elif len(words) == 1:
                _refuse_near_miss(root, words[0], document)
        except ValueError as error:
            raise SettingsError(f"{variable}: {error}") from None
    return origins


def kind_at(root: type[BaseModel], key: Key) -> Any:
    """The type of the setting at a key, or None if there is no such setting."""
    kind: Any = root
    for step in key:
        if fields := fields_in(kind, step):
            kind = fields[step].annotation if step in fields else None
        else:
            kind = get_args(kind)[-1] if get_origin(kind) in (dict, list) else None
        while get_origin(kind) is Annotated:
            kind = get_args(kind)[0]
    return kind


def names_in(kind: Any) -> list[str]:
    return list(fields_in(kind))


def fields_in(kind: Any, wanted: str | int = "") -> dict[str, FieldInfo]:
    """Loading every kind of provider is slow, and needless if the one field `wanted` is common to them."""
    if kind is ProviderSettings and wanted not in kind.model_fields:
        return fields_of_every_kind()
    return kind.model_fields if isinstance(kind, type) and issubclass(kind, BaseModel) else {}


def _set(root: type[BaseModel], document: dict[str, Any], words: list[str], text: str) -> list[Key]:
    made: list[Key] = []
    key: Key = ()
    node: Any = document
    for word in words:
        step = _step(node, word, kind_at(root, key))
        key = (*key, step)
        if len(key) == len(words):
            node[step] = _value(text, kind_at(root, key))
        elif isinstance(node, dict) and step not in node:
            node[step] = {}
            made.append(key)
        node = node[step]
    return [*made, key]


def _step(node: Any, word: str, kind: Any) -> str | int:
    """A variable's name cannot hold a hyphen, so `_` stands for one. An item of a list goes by its `name`."""
    names = list(fields_in(kind, word))
    if names and word not in names:
        raise ValueError(f"there is no setting named {word}. {did_you_mean(word, names)}")
    if isinstance(node, dict) and (names or get_origin(kind) is dict):
        return word if word in node else next((name for name in node if _spelt(name) == word), word)
    for index, item in enumerate(node if isinstance(node, list) else []):
        if isinstance(item, dict) and _spelt(str(item.get("name"))) == word:
            return index
    raise ValueError(f"there is nothing named {word} in the setting before it.")


def _spelt(name: str) -> str:
    return name.lower().replace("-", "_")


def _value(text: str, kind: Any) -> Any:
    kinds = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    shapes = [get_origin(one) for one in kinds]
    if names_in(kind) or dict in shapes or (list in shapes and text.lstrip().startswith("[")):
        try:
            return json.loads(text)
        except ValueError:
            raise ValueError("this must be JSON, with its strings in double quotes.") from None
    if list in shapes and str not in kinds:
        return [item.strip() for item in text.split(",") if item.strip()]
    return None if not text and type(None) in kinds else text


def _refuse_near_miss(root: type[BaseModel], word: str, document: dict[str, Any]) -> None:
    """Others set variables with this prefix (Kubernetes does, for a service), so only a plain slip counts."""
    keys: list[Key] = [(name,) for name in root.model_fields]
    for key in keys:
        inner = names_in(kind_at(root, key))
        if len(key) == 1 and not inner and isinstance(table := document.get(str(key[0])), dict):
            inner = list(table)
        keys += [(*key, name) for name in inner]
        meant = _spelt("__".join(map(str, key)))
        if meant.replace("_", "") == word.replace("_", ""):
            raise ValueError(f"there is no such setting. Did you mean {PREFIX}{meant.upper()}?")
