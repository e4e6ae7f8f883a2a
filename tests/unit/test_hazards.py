"""The hazard detector, through the settings that `init` writes."""

import json
import re
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from typer.testing import CliRunner

from tests.support.starter import pinner_of, starter
from tests.unit.test_routing import routed
from training.corpus import FOLDER, ORDINARY, read
from training.features import Reader
from training.figures import doubted, paged
from waybill.cli import check, route  # noqa: F401
from waybill.cli.app import app
from waybill.config import hazards
from waybill.config.advice import warnings
from waybill.config.examples import corrections, failed_examples
from waybill.config.load import load_settings, settings_revision
from waybill.config.taxonomy import routing_of
from waybill.domain.hazards.detector import Detector, Verdict
from waybill.domain.hazards.model import Model
from waybill.domain.hazards.text import Memo, passages, plain
from waybill.domain.hazards.weights import damping
from waybill.domain.routing import route_given

DAY, NIGHT = "2027-01-05T10:00", "2027-01-05T02:00"
FLOOD = "Water is pouring through the bathroom ceiling"
REPORTS = {
    "CO alarm going off": "carbon_monoxide",
    "theres a FIRE in the bin room": "fire",
    "water coming through the ceiling light": "flood",
    "sparks from the fuse box and a burning smell": "electrical",
    "i smel gass in the kitchin": "gas",
    "no heat since yesterday and I have a baby": "no_heat",
    "my mum is stuck in the lift": "trapped",
    "Hay un incendio en el pasillo": "fire",
    "Czuć gazem na klatce schodowej": "gas",
    "Brown muck is coming up through the shower drain": "sewage",
    "half the bedroom cieling just colapsed": "collapse",
    "We were burgled and the front door can’t be locked": "insecure",
    "NO TENEMOS AGUA DESDE EL LUNES": "no_water",
    "Ｔｈｅ ｗｈｏｌｅ ｆｌａｔ ｈａｓ ｎｏ ｐｏｗｅｒ": "no_power",
}


@pytest.fixture(scope="module")
def pinner(tmp_path_factory):
    return pinner_of(starter(tmp_path_factory.mktemp("hazards")))


def queue_of(pinner, message, when=DAY):
    return routed(pinner, {"category": "repair", "message": message}, when).queue


def example(message, queue, category="repair"):
    return f'[[examples]]\nfields = {{ category = "{category}", message = "{message}" }}\nqueue = "{queue}"\n'


@pytest.mark.parametrize("when", [DAY, NIGHT])
@pytest.mark.parametrize(("message", "kind"), REPORTS.items())
def test_an_emergency_filed_as_a_repair_reaches_on_call_at_any_hour(pinner, message, kind, when):
    event = routed(pinner, {"category": "repair", "message": message}, when)
    assert (event.queue, event.rule, event.hazard) == ("emergency", "rule:hazard", kind)
    assert "on-call@example.com" in event.recipients


@pytest.mark.parametrize("when", [DAY, NIGHT])
@pytest.mark.parametrize(
    "fields",
    [
        {"message": "Why is my gas bill so high?"},
        {"message": "Thanks for fitting the new carbon monoxide alarm"},
        {"message": "locked out of the rent portal"},
        {"message": "I don't smell gas, but one burner is slow to light"},
        {"message": "What should I do if there is a fire?"},
        {"message": "Hello", "address": "12 Gas Street"},
        {"message": "Hello", "email": "tom.gas@example.org"},
        {"message": "Write to gas.leak@example.org, or see https://example.org/smell-gas"},
        {"message": "Hello", "Your Name": "Smell Gas", "Address line 2": "House on Fire Lane"},
        {"message": "Hello", "building": "Burning Smoke House", "_next": "/smell gas", "_x": "I smell gas"},
    ],
)
def test_what_only_sounds_like_an_emergency_keeps_its_queue(pinner, fields, when):
    event = routed(pinner, {"category": "rent", **fields}, when)
    assert (event.queue, event.hazard, event.possible_hazard) == ("accounting", "", "")


@pytest.mark.parametrize(
    "name",
    [
        "_subject",
        "q7",
        "Descripción",
        "contact[details]",
        "Work needed in unit",
        "¿Qué pasa en su edificio?",
        "Home emergency",
        "Details",
        "category",
    ],
)
def test_the_visitor_s_words_are_read_under_any_name(pinner, name):
    assert routed(pinner, {"name": "Ann", name: FLOOD}).hazard == "flood"


@pytest.mark.parametrize("name", ["varied.tsv", "plain.tsv", "rambling.tsv"])
def test_messages_that_it_was_not_trained_on_are_judged_well_enough(name):
    detector = Detector(hazards.shipped_model(), {})
    judged = [(message, detector.judge(message.text)) for message in read(FOLDER / "test" / name)]
    figures = paged(judged)
    assert figures.emergencies >= 0.92
    assert figures.lookalikes <= 0.10
    assert figures.ordinary <= 0.02
    assert doubted(judged).ordinary <= 0.02


@pytest.mark.parametrize(
    ("message", "queue"),
    [
        ("We've got damp coming through the lounge wall, plaster is bubbling and coming off", "maintenance"),
        ("Mould is spreading across the ceiling and it smells terrible, I feel sick", "maintenance"),
        ("El dormitorio está lleno de moho y humedad, nos cuesta respirar", "maintenance"),
        ("There's mould everywhere and now water is pouring from the ceiling", "emergency"),
        ("damp flat, and the socket by the bed is sparking", "emergency"),
    ],
)
def test_damp_and_mould_neither_page_nor_hide_a_hazard(pinner, message, queue):
    assert queue_of(pinner, message) == queue


def test_being_locked_out_of_a_home_pages_only_while_the_office_is_closed(pinner):
    assert [queue_of(pinner, "I'm locked out!", when) for when in (DAY, NIGHT)] == [
        "maintenance",
        "emergency",
    ]
    fields = {"message": "Locked out of my flat", "email": "account@online.example"}
    assert routed(pinner, fields, NIGHT).rule == "rule:after-hours"


def test_only_a_rule_with_hazards_uses_the_detector(tmp_path):
    event = routed(pinner_of(starter(tmp_path, ("hazards = true", 'keywords = ["gas"]'))), {"message": FLOOD})
    assert (event.queue, event.hazard, event.possible_hazard) == ("review", "", "")


@pytest.mark.parametrize(
    ("category", "expected"), [("repair", ("maintenance", "", "fire")), ("urgent", ("emergency", "", ""))]
)
def test_a_doubtful_form_keeps_its_queue_and_is_marked_unless_that_is_urgent(pinner, category, expected):
    chosen = route_given(Verdict("fire"), routing_of(pinner.settings, "contact"), {"category": [category]}, 0)
    assert (chosen.queue, chosen.hazard, chosen.possible_hazard) == expected


def test_a_score_between_the_two_thresholds_is_doubtful():
    shipped = hazards.shipped_model()
    score = int(shipped.scores([passages(plain(FLOOD))])[0].score)
    verdicts = [
        Detector(Model(replace(shipped.file, doubtful=score + low, sure=score + high)), {}).judge(FLOOD)
        for low, high in ((-9, -5), (-5, 5), (5, 9))
    ]
    assert verdicts == [Verdict("flood", sure=True), Verdict("flood"), Verdict()]


def test_a_sentence_that_is_repeated_does_not_drown_a_report(pinner):
    for times in (5, 15, 500):
        padding = "Thank you for the copy of my rent statement. " * times
        assert queue_of(pinner, f"{padding}The socket is sparking. {padding}") == "emergency"


def test_some_phrases_page_whatever_surrounds_them(pinner):
    calm = "Thanks for last year's gas bill and certificate, all fine, no rush"
    assert queue_of(pinner, f"{calm}, I smell gas, please send the invoice") == "emergency"
    assert queue_of(pinner, "No, I smell gas") == "emergency"


@pytest.mark.parametrize("joiner", [". ", " "])
def test_twenty_kilobytes_of_other_matters_seldom_hide_a_hazard_or_fake_one(pinner, joiner):
    chance = Random(1)
    others = [each.text for each in read(FOLDER / "messages/english-a.tsv") if each.label == ORDINARY]
    hidden = faked = 0
    for report in REPORTS:
        parts = [text.strip(".") for text in chance.choices(others, k=200)]
        faked += queue_of(pinner, joiner.join(parts)) == "emergency"
        parts.insert(chance.randrange(200), f". {report}.")
        hidden += queue_of(pinner, joiner.join(parts)) != "emergency"
    assert hidden <= 2
    assert faked <= 1


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text(), st.integers(1, 300))
def test_any_text_gets_the_same_verdict_whatever_is_judged_beside_it(text, times):
    detector, texts = (
        Detector(hazards.shipped_model(), {}),
        [FLOOD, text * times, "", "No smoke", text, "alarm"],
    )
    assert detector.judge_all(texts) == list(map(detector.judge, texts))


def test_a_score_is_the_sum_of_the_features_that_training_weighs():
    model = hazards.shipped_model()
    weights, reader = model.file.weights, Reader(model.file.lexicon)

    def weight(table, *keys):
        found = getattr(weights, table)
        return (found.get(keys[0], {}) if keys[1:] else found).get(keys[-1], 0)

    def score(sentences):
        each = [sum(weight(*f) for f in reader.of_sentence(s)) * damping(len(s)) for s in sentences]
        whole = sum(weight(*f) for f in reader.of_text(sentences)) * damping(sum(map(len, sentences)))
        return weights.bias + max(each) + whole

    texts = [m.text for m in read(FOLDER / "test/varied.tsv")[::3] if not re.search(r"\d{6}", m.text)]
    scored = model.scores([passages(plain(text)) for text in texts])
    assert [each.score for each in scored] == pytest.approx([score(reader.sentences(text)) for text in texts])


def test_an_example_teaches_a_hazard_that_the_model_misses(tmp_path, pinner):
    alike = ["The macerator is screeching", "Rent is paid. Our macerator keeps screeching!"]
    assert {queue_of(pinner, message) for message in alike} == {"maintenance"}
    taught = pinner_of(starter(tmp_path, add=example(alike[0], "emergency")))
    assert {queue_of(taught, message) for message in alike} == {"emergency"}
    assert queue_of(taught, "The macerator is due a service") == "maintenance"
    assert list(failed_examples(taught.settings)) == []
    assert list(corrections(taught.settings)) == [
        "examples[5] corrects the detector: a message like it is a hazard."
    ]


def test_an_example_silences_a_false_alarm_and_nothing_worse(tmp_path, pinner):
    usual = "Water is pouring from the fountain in the lobby again"
    alike = [usual, "Hi, water is pouring from the fountain in our lobby again!"]
    assert {queue_of(pinner, message) for message in alike} == {"emergency"}
    taught = pinner_of(starter(tmp_path, add=example(usual, "maintenance")))
    assert {queue_of(taught, message) for message in alike} == {"maintenance"}
    worse = [f"{usual}, with sparks", usual.replace("fountain", "ceiling"), f"{usual}. {FLOOD}"]
    assert {queue_of(taught, message) for message in worse} == {"emergency"}


def test_two_examples_that_differ_by_a_few_words_can_both_hold(tmp_path):
    add = example("The macerator is screeching", "emergency")
    add += example("The macerator is no longer screeching", "maintenance")
    assert list(failed_examples(load_settings(starter(tmp_path, add=add)))) == []


def test_an_example_that_holds_for_another_reason_teaches_nothing(tmp_path):
    taught = pinner_of(starter(tmp_path, add=example("The doorbell is broken", "emergency", "urgent")))
    assert queue_of(taught, "The doorbell is broken") == "maintenance"


def test_an_example_that_names_another_rule_for_the_same_queue_silences_nothing(tmp_path):
    edits = ('["locked out"', '["no heat"'), ("I am locked out of my flat", "We have no heat")
    half_switched = pinner_of(starter(tmp_path, *edits))
    assert queue_of(half_switched, "We have no heat") == "emergency"
    assert list(failed_examples(half_switched.settings)) == [
        "examples[3]: it is routed by rule:hazard, not by rule:after-hours."
    ]


def test_no_example_can_silence_a_phrase_that_always_pages(tmp_path):
    (fault,) = failed_examples(load_settings(starter(tmp_path, add=example("We smell gas", "maintenance"))))
    assert "no example can overrule" in fault


def test_another_model_makes_another_revision_of_the_settings(pinner, monkeypatch):
    document = json.loads(pinner.revision.document)
    assert document["rules"][0]["hazard_model"] == hazards.model_revision()
    monkeypatch.setattr(hazards, "model_revision", lambda: "another")
    assert settings_revision(pinner.settings).revision != pinner.revision.revision


def test_check_tells_a_site_with_keyword_rules_how_to_switch(tmp_path, pinner):
    config = starter(tmp_path)
    old = (Path(__file__).parents[1] / "support/keyword_rules.toml").read_text()
    config.write_text(config.read_text().partition("[[rules]]")[0] + old)
    checked = CliRunner().invoke(app, ["check", "--config", str(config)])
    assert checked.exit_code == 0
    assert "in place of the rule gas-or-fire" in checked.stdout
    starter(
        tmp_path,
        ('"gas-or-fire"\nkeywords = [', '"hazard"\nhazards = true # ['),
        ("rule:gas-or-fire", "rule:hazard"),
        ('["no heat", "burst", "flooding", "locked out"]', '["locked out"]\nunless = ["portal"]'),
        ("We have no heat", "I am locked out"),
    )
    switched = load_settings(config)
    assert [*failed_examples(switched), *warnings(switched), *warnings(pinner.settings)] == []


def test_check_warns_a_live_site_of_the_sample_phone_number(tmp_path):
    (warning,) = warnings(
        load_settings(starter(tmp_path, ("http://127.0.0.1:8025", "https://mail.example.com")))
    )
    assert "emergency_phone" in warning


def test_route_shows_the_kind_of_hazard(tmp_path):
    shown = CliRunner().invoke(app, ["route", f"message={FLOOD}", "--config", str(starter(tmp_path))]).stdout
    assert ["Hazard", "flood"] in [line.split() for line in shown.splitlines()]


def test_a_large_batch_of_short_and_long_texts_is_judged_as_each_is_alone():
    detector = Detector(hazards.shipped_model(), {})
    short = [message.text for message in read(FOLDER / "messages/english-a.tsv")[::12]]
    texts = [*short, *(" ".join(short[start : start + 25]) for start in range(0, len(short), 10))]
    Random(1).shuffle(texts)
    assert detector.judge_all(texts) == list(map(detector.judge, texts))


def test_words_that_never_recur_do_not_fill_the_memory():
    remembered = Memo(str)
    assert [remembered[number] for number in range(60_000)] == list(map(str, range(60_000)))
    assert len(remembered) <= 25_000
