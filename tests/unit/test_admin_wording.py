from typing import get_args

from waybill.admin.actions import Verb
from waybill.admin.skipping import Skip
from waybill.admin.wording import DONE, LEFT_ALONE
from waybill.cli.act import _ADVICE, _AS_WANTED
from waybill.domain.commands import Objection


def test_every_code_that_the_api_gives_has_words():
    assert set(LEFT_ALONE) == {*Skip, *Objection}
    assert set(DONE) == set(get_args(Verb))


def test_the_commands_name_only_codes_that_exist():
    assert set(_ADVICE).union(*_AS_WANTED.values()) <= set(LEFT_ALONE)
