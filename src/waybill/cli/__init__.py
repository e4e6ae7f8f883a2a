"""The commands. A module here adds its own with `@app.command()`; `wiring/` joins adapters to stages."""

import atexit
import gc
import os
import sys
from importlib import import_module
from io import TextIOWrapper
from pkgutil import iter_modules

from waybill.cli.app import TASKS, app
from waybill.errors import WaybillError


def register_commands(asked: str = "") -> None:
    """If the command that is `asked` for has a module of its name, no other is loaded."""
    modules = [module.name for module in iter_modules(__path__)]
    is_command = any(asked in names.split() for names in TASKS.values())
    for name in [asked] if is_command and asked in modules else modules:
        import_module(f"{__name__}.{name}")


def main() -> None:
    # A brief command would spend a quarter of its time looking for garbage among what it imports.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # to look for them reads every package's metadata
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a visitor's script may not be the terminal's
    register_commands(*sys.argv[1:2])
    try:
        app(prog_name="waybill")
    except WaybillError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
