"""`waybill init`: a folder to start from."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, app


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it is missing.")] = Path(),
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Write working settings, templates and an HTML form. Overwrites nothing."""
    from waybill.starter import write_starter

    write_starter(folder)
    print(
        f"Wrote waybill.toml, contact.html and templates/ in {folder.resolve()}. Next:\n\n"
        f"  cd {shlex.quote(str(folder))}\n"
        "  waybill sandbox    # a local provider; its inbox is at http://127.0.0.1:8025\n"
        "  waybill up         # in a second terminal\n\n"
        "Then open contact.html in a browser, and send it."
    )
