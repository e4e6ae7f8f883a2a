from typing import get_args

from waybill.admin.operations.action_request import Skip, Unusual, Verb, Whose
from waybill.admin.operations.plans import OPERATIONS
from waybill.admin.wording import LEFT_ALONE
from waybill.cli import act, action_runner
from waybill.domain.commands import Objection


def test_every_code_that_the_api_gives_has_words():
    assert set(LEFT_ALONE) == {*Skip, *Objection}


def test_every_verb_has_the_operation_of_that_name():
    assert {verb: each.action for verb, each in OPERATIONS.items()} == {verb: verb for verb in get_args(Verb)}


def test_the_commands_name_only_codes_that_exist():
    assert set(action_runner._ADVICE) <= set(LEFT_ALONE)
    assert ({*act.Unusual}, {*act.Recipients}) == ({*get_args(Unusual)}, {*get_args(Whose)})
