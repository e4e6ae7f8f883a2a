"""`waybill case`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, app
from waybill.cli.output_file import written
from waybill.cli.printing import progress_bar
from waybill.cli.selecting import Which, with_filters
from waybill.errors import SettingsError

_ONE_FORM = b"/case.json"  # each form has one entry of this name, and a zip's names are not compressed


@app.command()
@with_filters
def case(
    which: Which,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.zip", help="The zip to write.")],
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Write a case file: each form's words, files, emails and history, in a zip that stands alone.

    With --email, it answers that person's access request. The audit records the reading.
    """
    from waybill.cli.client import Admin

    if output.suffix.lower() not in ("", ".zip"):
        raise SettingsError(f"A case file is a zip. Give --output {output.with_suffix('.zip')}.")
    admin = Admin(config)
    with written(output) as file, admin.open("case", {"which": admin.zoned(which)}) as reply:
        total, done = int(reply.getheader("X-Waybill-Forms", 0)), 0
        with progress_bar("Forms") as show:
            while piece := reply.read1():
                file.write(piece)
                show(min(done := done + piece.count(_ONE_FORM), total), total)
    forms = f"{total:,} form{'s' * (total != 1)}"
    print(f"Wrote {forms} to {output}. Unpack it, and open index.html.", file=sys.stderr)
