"""Writes the reference pages from the code: `uv run python -m docs.reference`."""

import ast
import inspect
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, get_origin

from pydantic import BaseModel, PlainSerializer, SecretStr
from pydantic.fields import FieldInfo
from typer.main import get_command

from waybill.admin.api import api
from waybill.cli import app, register_commands
from waybill.cli.app import TASKS
from waybill.config.environment import fields_in, kind_at, names_in
from waybill.config.providers import KINDS, ProviderSettings, module_of
from waybill.config.settings import Settings

FOLDER = Path(__file__).parent
_GENERATED = "<!-- Written by `uv run python -m docs.reference`. Edit the code, not this page. -->"

_SETTINGS = """# Settings

Settings are read from `waybill.toml`, or from the file that `--config` or `WAYBILL_CONFIG` names. `waybill check`
validates them. An unknown key is an error that suggests the nearest one.

- The environment overrides any setting, as in `WAYBILL_QUEUES__LEASING__MAX_ATTEMPTS=5`. Give a list with commas, or
  as JSON. Name a rule by its `name`, with `_` for a hyphen: `WAYBILL_RULES__AFTER_HOURS__TO`.
- Relative paths start at the settings file. Durations are written `500ms`, `2s`, `30m`, `4h` or `14d`.
- There must be a queue named `review`. See also [Changing settings](operations.md#changing-settings).
"""

_COMMANDS = """# Commands

Each takes `--config FILE`, and each that prints data takes `--json`. The exit status is 0 when done, 1 when failed
or not found, and 2 for wrong usage or settings. `waybill COMMAND --help` explains each option, and
`waybill --version` prints the version. `-y` is short for `--yes`.
"""

_FILTERS = """## Filters

A delivery must match every filter given.

| Option | Meaning |
|---|---|"""

_HTTP = """# HTTP

Errors are `application/problem+json`, with the cause in `detail`.

## Intake

[Forms](forms.md) has the formats and limits.

| Route | Answer |
|---|---|
| `POST /forms/{form}` | 202 `{"id", "queue"}` once the form is on disk; for a browser, 303 to a thank-you page |
| `GET /ack/{token}` | The [page](escalation.md) that a staff email links to. It records nothing |
| `POST /ack/{token}` | Acknowledges, unless `action` is `close`, `disown` or `reopen`. A bad link gets 404 |
| `POST /emails`, `POST /emails/batch`, `GET /emails/{id}` | [The send API](send-api.md), if there are `[senders]` |
| `POST /webhooks/{provider}` | 200 once signed feedback is on disk |
| `GET /healthz`, `GET /readyz` | 200 when alive; 200 when it can accept a form, with or without workers |

## Admin

Every route but the health checks needs `Authorization: Bearer TOKEN`. A route that acts needs an operator's token.
Bodies are JSON of up to 2 MiB, and `GET /api/openapi.json` describes them.

| Route | Answer |
|---|---|
| `GET /` | The [console](console.md), which also takes a sign-in |
| `GET /metrics` | Prometheus gauges |
| `GET /healthz`, `GET /readyz` | 200 when alive; 200 when Kafka and ClickHouse answer, and no job keeps failing |"""


def pages() -> dict[str, str]:
    lines = {"settings.md": _settings(), "commands.md": _commands(), "http.md": _http()}
    return {name: "\n".join([*page, "", _GENERATED, ""]) for name, page in lines.items()}


def _cell(text: str | None) -> str:
    return " ".join((text or "").split()).replace("|", "\\|")


def _settings() -> list[str]:
    return [_SETTINGS, *_section("Top level", (), Settings)][:-1]


def _section(title: str, key: tuple[str, ...], model: type[BaseModel]) -> list[str]:
    rows, below = [], []
    for name, field in fields_in(model).items():
        kind = kind_at((*key, name))
        if names_in(kind):
            below += _section(f"`[{'.'.join((*key, name))}]`", (*key, name), kind)
        elif get_origin(kind) in (dict, list) and names_in(item := kind_at((*key, name, "0"))):
            path = ".".join(step for step in (*key, name) if step != "0")
            heading = f"`[[{path}]]`" if get_origin(kind) is list else f"`[{path}.NAME]`"
            below += _section(heading, (*key, name, "0"), item)
        else:
            rows.append(f"| `{name}` | {_default(field)} | {_cell(_meaning(model, name))} |")
    return [f"## {title}", "", "| Setting | Default | Meaning |", "|---|---|---|", *rows, "", *below]


def _meaning(model: type[BaseModel], name: str) -> str:
    """A setting that only some kinds of provider have is described by the first of them."""
    kinds = [module_of(kind).Settings for kind in KINDS] if model is ProviderSettings else []
    owner = next(each for each in (model, *kinds) if name in each.model_fields)
    return next(_docstrings(base)[name] for base in owner.__mro__ if name in _docstrings(base))


@cache
def _docstrings(model: type) -> dict[str, str]:
    [definition] = ast.parse(inspect.getsource(model)).body
    return {
        field.target.id: after.value.value
        for field, after in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, SecretStr) or value in ("", None, [], {}):
        return ""
    for serializer in (item for item in field.metadata if isinstance(item, PlainSerializer)):
        value = serializer.func(value)
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def _commands() -> list[str]:
    register_commands()
    commands = get_command(app).commands
    shared = {option.name for option in _options(commands["find"])}
    filters = {option.name: option for option in _options(commands["discard"]) if option.name in shared}
    lines = [_COMMANDS]
    for task, names in TASKS.items():
        lines += [f"## {task}", "", "| Command | Does |", "|---|---|"]
        for name in names.split():
            for subname, leaf in getattr(commands[name], "commands", {"": commands[name]}).items():
                synopsis = _synopsis(f"{name} {subname}".strip(), leaf, set(filters))
                lines.append(f"| `{_cell(synopsis)}` | {_cell(leaf.get_short_help_str(200))} |")
        lines.append("")
    return [
        *lines,
        _FILTERS,
        *(f"| `{_usage(option)}` | {_cell(option.help)} |" for option in filters.values()),
    ]


def _synopsis(name: str, command: Any, filters: set[str]) -> str:
    words = [_argument(p) for p in command.params if p.param_type_name == "argument"]
    options = _options(command)
    if filters <= {option.name for option in options}:
        words.append("[FILTERS]")
        options = [option for option in options if option.name not in filters]
    words += [_usage(option) if option.required else f"[{option.opts[0]}]" for option in options]
    return " ".join([name, *words])


def _argument(argument: Any) -> str:
    name = argument.metavar or argument.name.upper()
    return name if argument.required else f"[{name}]" + "..." * (argument.nargs == -1)


def _options(command: Any) -> list[Any]:
    options = (p for p in command.params if p.param_type_name == "option")
    return [option for option in options if option.name not in ("config", "as_json")]


def _usage(option: Any) -> str:
    value = option.metavar or "VALUE"
    return option.opts[0] + ("" if option.is_flag else f" {value}")


def _http() -> list[str]:
    routes = api(None, None).routes
    return [
        _HTTP,
        *(f"| `{min(r.methods)} {r.path}` | {_cell(inspect.getdoc(r.endpoint))} |" for r in routes),
    ]


if __name__ == "__main__":
    for filename, text in pages().items():
        (FOLDER / filename).write_text(text, encoding="utf-8")
