"""A case's fold, and what `check` says of queues that name each other."""

from itertools import permutations

import pytest

from tests.support.starter import starter
from waybill.cli.check import check
from waybill.config.load import load_settings
from waybill.domain.cases import Case, Status
from waybill.domain.events import Acknowledged, DeadlineSet, Linked, Reopened
from waybill.errors import SettingsError

PAGER = '[providers.pager]\nkind = "webhook"\nurl = "http://127.0.0.1:9/hook"\n'
ONWARD = 'owner = "duty-manager"'
COPIES = '# copy_to = ["pager"]'


def test_a_case_is_the_same_in_whatever_order_its_remarks_are_read_and_however_often():
    def about(via, turn):
        return {"delivery_id": "form", "ref": f"ref-{turn}", "at": turn, "via": via, "turn": turn}

    deadline = {"queue": "emergency", "within_ms": 10, "escalate_to": "duty"}
    remarks = [
        DeadlineSet(**about("form", 1), due_at=10, **deadline),
        Linked(**about("form", 2), queue="duty", cause="escalation"),
        DeadlineSet(**about("ref-2", 1), due_at=20, **deadline),
        Acknowledged(**about("form", 3), actor="link", note=""),
        Reopened(**about("form", 4), actor="link", note=""),
        DeadlineSet(**about("ref-2", 5), due_at=50, **deadline),
    ]
    for order in permutations(remarks):
        case = Case("form")
        for remark in (*order, order[0]):
            case.apply(remark)
        assert (case.status, case.running, case.turn) == (Status.OPEN, [remarks[-1]], 5)


@pytest.mark.parametrize(
    ("edit", "add", "words"),
    [
        ((ONWARD, f'{ONWARD}\nescalate_to = "emergency"'), "", "loop: emergency > escalation > emergency"),
        ((ONWARD, f'{ONWARD}\ndivert_to = "emergency"'), "", "loop: emergency > escalation > emergency"),
        (('to = "escalation"', 'to = "emergency"'), "", "loop: emergency > emergency"),
        (('to = "escalation"', 'to = "escalatoin"'), "", "no queue named 'escalatoin'.*escalation"),
        (('within = "10m"', 'within = "9999d"'), "", "365d at most"),
        ((COPIES, 'copy_to = ["pager"]'), "", "no queue named 'pager'"),
        ((COPIES, 'copy_to = ["emergency"]'), "", "copied to itself"),
        ((COPIES, 'copy_to = ["receipts"]'), '[queues.receipts]\nowner = "x"', "takes no forms"),
        (('to = ["duty-manager@example.com"]', ""), "", "escalation.to.*at least one recipient"),
        (('["duty-manager@example.com"]', '["+44 7700 900123"]'), "", "needs email addresses"),
        ((ONWARD, f'{ONWARD}\nfallback = "pager"'), PAGER, "cannot reach the recipients"),
        (('owner = "office-manager"', 'owner = "x"\nprovider = "pager"'), PAGER, "provider that sends email"),
        (
            ("# receipt = true", "receipt = true"),
            '[queues.receipts]\nowner = "x"\nto = "a@b.org"',
            "takes no forms",
        ),
    ],
)
def test_queues_that_cannot_work_together_are_refused(tmp_path, edit, add, words):
    with pytest.raises(SettingsError, match=words):
        load_settings(starter(tmp_path, edit, add=add))


def test_an_emergency_stays_urgent_when_it_is_copied_or_escalated_and_receipts_come_last(tmp_path):
    edits = (COPIES, 'copy_to = ["pager", "maintenance"]'), ("# receipt = true", "receipt = true")
    queues = load_settings(
        starter(tmp_path, *edits, add=f'{PAGER}[queues.pager]\nowner = "x"\nprovider = "pager"')
    ).queues
    assert [queues[name].priority for name in ("pager", "escalation", "maintenance")] == [0, 0, 2]
    assert max(queues, key=lambda name: queues[name].priority) == "receipts"


def test_check_refuses_a_deadline_on_a_live_site_until_its_emails_have_a_link(tmp_path, capsys):
    with pytest.raises(SettingsError, match=r"acknowledge_within.*needs intake\.public_url"):
        check(config=starter(tmp_path, ('url = "http://127.0.0.1:8025"', "")))
    check(config=starter(tmp_path, ("# public_url", "public_url")))
    assert "escalates to escalation after 10m" in capsys.readouterr().out
