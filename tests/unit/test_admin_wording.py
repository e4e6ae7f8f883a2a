from typing import get_args

from waybill.admin.operations.action_request import Skip, Unusual, Verb, Whose
from waybill.admin.wording import DONE, LEFT_ALONE
from waybill.cli import act
from waybill.domain.commands import Objection


def test_every_code_that_the_api_gives_has_words():
    assert set(LEFT_ALONE) == {*Skip, *Objection}
    assert set(DONE) == set(get_args(Verb))


def test_the_commands_name_only_codes_that_exist():
    assert set(act._ADVICE).union(*act._AS_WANTED.values()) <= set(LEFT_ALONE)
    assert ({*act.Unusual}, {*act.Recipients}) == ({*get_args(Unusual)}, {*get_args(Whose)})
