"""Reading `waybill.toml`, and naming what was read."""

import json
import os
import re
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic import SecretStr, ValidationError
from pydantic_core import ErrorDetails

from waybill.config.consistency import Problem, inconsistencies
from waybill.config.document import Key, anchored, parsed, read_text
from waybill.config.environment import kind_at, names_in, override
from waybill.config.routing import RuleSettings
from waybill.config.settings import Settings
from waybill.config.sheet import check_sheet_file, parse_sheet
from waybill.domain.control import SettingsRevision
from waybill.domain.spelling import did_you_mean
from waybill.errors import SettingsError


def load_settings(path: Path) -> Settings:
    """The file with the environment laid over it. Every path in the result is absolute."""
    document = parsed(path)
    origins = override(Settings, document, os.environ)
    settings = _validated(document, path, origins)
    key_files = {("providers", name): each.api_key_file for name, each in settings.providers.items()}
    key_files |= {("senders", name): each.api_key_file for name, each in settings.senders.items()}
    if any(key_files.values()):
        # Through the model again, so that a key from a file meets the same checks as any other.
        for (section, name), file in key_files.items():
            if file:
                document[section][name]["api_key"] = _read_key(file)
                origins[section, name, "api_key"] = str(file)
        settings = _validated(document, path, origins)
    return settings.model_copy(update={"rules": list(map(_with_rows, settings.rules))})


def _validated(document: dict[str, Any], path: Path, origins: dict[Key, str]) -> Settings:
    try:
        settings = Settings.model_validate(document)
    except ValidationError as error:
        raise _refusal(map(_problem, error.errors()), path, origins) from None
    if problems := list(inconsistencies(settings)):
        raise _refusal(problems, path, origins)
    return anchored(settings, path.absolute().parent)


def settings_revision(settings: Settings) -> SettingsRevision:
    sheets = {rule.name: rule.rows for rule in settings.rules if rule.sheet}
    public = _public(settings.model_dump()) | ({"sheets": sheets} if sheets else {})
    document = json.dumps(public, sort_keys=True, ensure_ascii=False, default=str)
    return SettingsRevision(revision=revision_of(document), document=document)


def revision_of(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:16]


def _public(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            k: _public(item) for k, item in value.items() if not isinstance(item, SecretStr | Path | None)
        }
    if isinstance(value, list):
        return [_public(item) for item in value]
    if isinstance(value, str) and "://" in value:  # a URL's user, password and query may all be secret
        return re.sub(r"(?<=://).*@", "", value).partition("?")[0]
    return value


def _read_key(file: Path) -> str:
    if key := read_text(file).strip():
        return key
    raise SettingsError(f"{file} is empty. Put the key in it, or remove api_key_file.")


def _with_rows(rule: RuleSettings) -> RuleSettings:
    if not (rule.sheet and rule.by and rule.to_column):
        return rule
    check_sheet_file(rule.sheet)
    text = read_text(rule.sheet)
    return rule.with_rows(parse_sheet(rule.sheet, text, rule.by_column or rule.by, rule.to_column))


def _problem(error: ErrorDetails) -> Problem:
    """Pydantic's messages never quote the value, which may be a secret."""
    key = tuple(step for step in error["loc"] if step != "[key]")
    match error["type"]:
        case "extra_forbidden":
            return key, f"there is no such setting. {_suggestion(key)}"
        case "missing":
            return key, "this is required."
        case "model_type" | "dict_type":
            return key, "this must be a section, with settings of its own."
        case _:
            message = error["msg"].removeprefix("Value error, ").replace("Input should", "it must")
            return key, message.removesuffix(" after validation, not 0") + "."


def _suggestion(key: Key) -> str:
    if len(key) > 1 and key[-1] in Settings.model_fields:
        return "It belongs at the top of the file, before the first [section]."
    return did_you_mean(str(key[-1]), names_in(kind_at(Settings, key[:-1])))


def _refusal(problems: Iterable[Problem], path: Path, origins: dict[Key, str]) -> SettingsError:
    lines = []
    for key, message in problems:
        prefixes = (key[:length] for length in range(len(key), 0, -1))
        source = next((origins[prefix] for prefix in prefixes if prefix in origins), path)
        dotted = "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in key)
        lines.append(f"{source}: {dotted[1:]}: {message}")
    return SettingsError("\n".join(lines))
