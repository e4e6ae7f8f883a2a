"""Writes the reference pages from the code: `uv run python -m docs.reference`."""

import inspect
from pathlib import Path
from typing import Any, get_origin

from pydantic import BaseModel, PlainSerializer, SecretStr
from pydantic.fields import FieldInfo
from typer.main import get_command

from waybill.admin.api import api
from waybill.cli import app, register_commands
from waybill.config.environment import fields_in, kind_at, names_in
from waybill.config.settings import Settings

FOLDER = Path(__file__).parent
_GENERATED = "<!-- Written by `uv run python -m docs.reference`. Edit the code, not this page. -->"

_SETTINGS = """# Settings

Settings are read from `waybill.toml`, or from the file that `--config` or `WAYBILL_CONFIG` names. `waybill check`
validates them. An unknown key is an error that suggests the nearest one.

- The environment overrides any setting, as in `WAYBILL_QUEUES__LEASING__MAX_ATTEMPTS=5`. Give a list with commas, or
  as JSON.
- Relative paths start at the settings file. Durations are written `500ms`, `2s`, `30m`, `4h` or `14d`.
- There must be a queue named `review`. [Routing](routing.md) explains rules and examples, and
  [Operations](operations.md#changing-settings) says what a change does to waiting work.
"""

_COMMANDS = """# Commands

Each takes `--config FILE`, and each that prints data takes `--json`. The exit status is 0 when done, 1 when failed
or not found, and 2 for wrong usage or settings. `waybill --version` prints the version.
"""

_HTTP = """# HTTP

Errors are `application/problem+json`, with the cause in `detail`.

## Intake

[Forms](forms.md) has the formats, the limits and what a browser gets.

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
            rows.append(f"| `{name}` | {_default(field)} | {_cell(field.description)} |")
    return [f"## {title}", "", "| Setting | Default | Meaning |", "|---|---|---|", *rows, "", *below]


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
    filters = [row for row in _options(commands["discard"]) if row in _options(commands["find"])]
    lines = [_COMMANDS, "## Filters", "", "A delivery must meet all that are given.", "", *_table(filters)]
    for name, command in sorted(commands.items()):
        for subname, leaf in getattr(command, "commands", {"": command}).items():
            lines += _command(f"{name} {subname}".strip(), leaf, filters)
    return lines[:-1]


def _command(name: str, command: Any, filters: list[str]) -> list[str]:
    arguments = [p.metavar or p.name.upper() for p in command.params if p.param_type_name == "argument"]
    rows, text = _options(command), _cell(command.help)
    if set(filters) <= set(rows):
        rows, text = [row for row in rows if row not in filters], f"{text} It takes the [filters](#filters)."
    return [f"## {name}", "", f"`waybill {' '.join([name, *arguments])}`", "", text, "", *_table(rows)]


def _options(command: Any) -> list[str]:
    return [
        f"| `{_cell(_usage(option))}` | {_cell(option.help)}{' Required.' * option.required} |"
        for option in command.params
        if option.param_type_name == "option" and option.name not in ("config", "as_json")
    ]


def _table(rows: list[str]) -> list[str]:
    return ["| Option | Meaning |", "|---|---|", *rows, ""] if rows else []


def _usage(option: Any) -> str:
    value = option.metavar or "VALUE"
    return ", ".join(option.opts) + ("" if option.is_flag else f" {value}")


def _http() -> list[str]:
    routes = api(None, None).routes
    return [
        _HTTP,
        *(f"| `{min(r.methods)} {r.path}` | {_cell(inspect.getdoc(r.endpoint))} |" for r in routes),
    ]


if __name__ == "__main__":
    for filename, text in pages().items():
        (FOLDER / filename).write_text(text, encoding="utf-8")
