"""What the commands make of their options, before they ask anything of Waybill."""

import re
import tomllib
from datetime import datetime
from pathlib import Path
from pkgutil import iter_modules

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from waybill import cli
from waybill.audit.filters import Filters, as_sql
from waybill.audit.wording import milliseconds
from waybill.cli import app, register_commands
from waybill.errors import SettingsError


def run(*arguments):
    register_commands()
    return CliRunner().invoke(app, arguments)


def test_the_version_is_the_packages():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    done = run("--version")
    assert (done.exit_code, done.output) == (0, f"waybill {project['version']}\n")


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("a.xlsx", [], "a.csv, which any spreadsheet opens"),
        ("a.XLS", ["--format", "csv"], "no .xls files"),
        ("a.pdf", [], "no .pdf files"),
        ("a.csv", ["--format", "parquet"], "named as csv"),
    ],
)
def test_an_export_is_not_named_as_what_it_is_not(tmp_path, name, options, words):
    error = run("export", "-o", str(tmp_path / name), *options).exception
    assert isinstance(error, SettingsError) and words in str(error)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("typed", "start", "following"),
    [
        ("2027", "2027-01-01T00-06", "2028-01-01T00-06"),
        ("2027-12", "2027-12-01T00-06", "2028-01-01T00-06"),
        ("2027-3", "2027-03-01T00-06", "2027-04-01T00-05"),
        ("2027-W01", "2027-01-04T00-06", "2027-01-11T00-06"),
        ("2027-03-14", "2027-03-14T00-06", "2027-03-15T00-05"),
    ],
)
def test_since_and_until_take_in_the_whole_of_what_they_name(typed, start, following):
    period = as_sql(Filters(since=typed, until=typed, zone="America/Chicago"), 0, [], []).parameters
    wanted = [milliseconds(datetime.fromisoformat(text)) for text in (start, following)]
    assert [period["since"], period["until"] + 1] == wanted


def test_a_command_is_in_the_module_of_its_name_if_there_is_one():
    register_commands()
    modules = {module.name for module in iter_modules(cli.__path__)}
    for name, command in get_command(app).commands.items():
        if name in modules:
            parts = getattr(command, "commands", {name: command}).values()
            assert {part.callback.__module__ for part in parts} == {f"waybill.cli.{name}"}


def test_help_lists_every_command_once_under_a_task():
    listed = re.findall(r"^  ([a-z][\w-]+)  ", run("--help").output, re.MULTILINE)
    assert sorted(listed) == sorted(get_command(app).commands)
