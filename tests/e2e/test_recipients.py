"""Whether the settings' recipients for a delivery have changed, where rules and sheets choose them."""

from tests.support.waiting import eventually
from waybill import Submission
from waybill.admin.operations.action_request import ActionRequest
from waybill.admin.operations.plans import preview
from waybill.admin.selection import Selection
from waybill.audit import Filters
from waybill.config.load import load_settings
from waybill.producers.pinning import Pinner
from waybill.sandbox import Fault

RULES = """
[[rules]]
name = "lifts"
keywords = ["lift"]
queue = "maintenance"
to = ["{lifts}"]

[[rules]]
name = "by-building"
sheet = "buildings.csv"
by = "building"
to_column = "to"
queue = "maintenance"
"""


async def test_a_replay_asks_only_about_those_whose_rule_or_row_has_changed(pipeline, context):
    config = pipeline.folder / "waybill.toml"
    starter = config.read_text()

    def configure(elm, lifts):
        (pipeline.folder / "buildings.csv").write_text(f"building,to\nElm,{elm}\nOak,oak@example.com\n")
        config.write_text(starter + RULES.format(lifts=lifts))
        settings = pipeline.settings.model_copy(update={"rules": load_settings(config).rules})
        context.writer = context.writer.reloaded(Pinner(settings, context.writer.pinner.templates))

    async def ticket(**options):
        request = ActionRequest(action="replay", selection=Selection(Filters(state="failed")), **options)
        return (await preview(context, request)).ticket

    async def all_failed():
        return (await ticket()).matched == 4

    configure("elm@example.com", "lifts@example.com")
    await pipeline.start_worker()
    for message, building in (
        ("The lift needs painting", "Elm"),
        ("tap", "Elm"),
        ("tap", "Oak"),
        ("tap", "Yew"),
    ):
        await pipeline.finished(await pipeline.submit())  # so that no refusal looks like the account's fault
        pipeline.sandbox.script(Fault(status=422))
        form = Submission({"category": "repair", "message": message, "building": building})
        await pipeline.finished((await context.writer.accept("contact", form)).id)
    await eventually(all_failed, timeout=40, interval=0.2)
    assert (await ticket()).skipped == {}

    configure("ann@example.com", "bo@example.com")
    unchosen = await ticket()
    assert [(each.pinned, each.current) for each in unchosen.recipients_changed] == [
        ("lifts@example.com", "bo@example.com"),
        ("elm@example.com", "ann@example.com"),
    ]
    assert [*unchosen.recipients] == ["oak@example.com", "maintenance@example.com"]
    assert [*(await ticket(recipients="current")).recipients][:2] == ["bo@example.com", "ann@example.com"]
