"""`waybill why`, `show` and `revision`: one delivery, and what it was made from."""

import json
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import typer

from waybill.cli.app import DEFAULT_CONFIG, Config, Json, app
from waybill.cli.printing import print_json, say

Reference = Annotated[
    list[str], typer.Argument(metavar="ID", help="A delivery's id, or the visitor's reference.")
]


@app.command()
def why(reference: Reference, config: Config = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """Who owned a delivery, and why it waited."""
    from waybill.audit.timeline import timeline
    from waybill.cli.client import Admin, segment

    admin = Admin(config)
    story = admin.call(f"deliveries/{segment(' '.join(reference))}")
    print_json(story) if as_json else print(timeline(story, ZoneInfo(admin.settings.office.timezone)))


@app.command()
def show(reference: Reference, config: Config = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """A delivery's email, while its content is kept. The reading is recorded."""
    from waybill.cli.client import Admin, segment

    read = Admin(config).call(f"deliveries/{segment(' '.join(reference))}/content")
    print_json(read) if as_json else say(_email(read))


@app.command()
def revision(
    revision_id: Annotated[str, typer.Argument(metavar="ID")],
    config: Config = DEFAULT_CONFIG,
    as_json: Json = False,
) -> None:
    """Open a template or settings revision that `why` names."""
    from waybill.cli.client import Admin, segment

    found = Admin(config).call(f"revisions/{segment(revision_id)}")
    if as_json:
        print_json(found)
    elif found["kind"] == "settings":
        print(json.dumps(json.loads(found["settings"]), indent=2))
    else:
        say(
            "\n\n".join(f"--- {found['name']}: {part}\n{found[part]}" for part in ("subject", "text", "html"))
        )


def _email(read: dict[str, Any]) -> str:
    if read["fault"]:
        return "\n".join(
            [read["fault"], "", *(f"{each['name']}: {each['value']}" for each in read["fields"])]
        )
    head = f"To: {', '.join(read['to'])}\nReply-To: {read['reply_to']}\nSubject: {read['subject']}"
    return f"{head}\n\n{read['text']}"
