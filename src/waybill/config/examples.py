"""Running the routing examples that the settings keep."""

from collections.abc import Iterator

from waybill.config.routing import ExampleSettings
from waybill.config.settings import Settings
from waybill.config.taxonomy import detector_of, form_of, trial_for, why_review
from waybill.domain.hazards.detector import Detector, Verdict
from waybill.domain.hazards.phrases import certain_kind
from waybill.domain.hazards.text import plain
from waybill.domain.routing import Route
from waybill.domain.spelling import did_you_mean
from waybill.errors import SubmissionError


def failed_examples(settings: Settings) -> Iterator[str]:
    detector = detector_of(settings)
    for number, example in enumerate(settings.examples, 1):
        if fault := _fault(settings, detector, example):
            yield f"examples[{number}]: {fault}"


def corrections(settings: Settings) -> Iterator[str]:
    """A sentence on each example that holds only because the detector has learnt it. They must all hold."""
    if detector := detector_of(settings):
        for number, example in enumerate(settings.examples, 1):
            hazard = detector.lessons.get(trial_for(settings, example).text)
            if hazard is not None:
                verdict = "a hazard" if hazard else "no hazard"
                yield f"examples[{number}] corrects the detector: a message like it is {verdict}."


def _fault(settings: Settings, detector: Detector | None, example: ExampleSettings) -> str:
    form = form_of(settings, example)
    if form not in settings.forms:
        return f"there is no form named {form!r}. {did_you_mean(form, settings.forms)}"
    try:
        trial = trial_for(settings, example)
    except SubmissionError as error:
        return str(error)
    routes = trial.routes(detector.judge(trial.text) if detector else Verdict())
    faults = {when: _mismatch(settings, example, chosen, trial.text) for when, chosen in routes.items()}
    if len(set(faults.values())) == 1:
        return faults.popitem()[1]
    return next(when + fault for when, fault in faults.items() if fault)


def _mismatch(settings: Settings, example: ExampleSettings, chosen: Route, text: str) -> str:
    if chosen.queue != example.queue:
        reason = why_review(settings, form_of(settings, example), chosen.rule)
        if chosen.hazard and certain_kind(plain(text)):
            reason = "It has a phrase that always counts as a hazard, which no example can overrule."
        return f"it goes to {chosen.queue} by {chosen.rule}, not to {example.queue}. {reason}".rstrip()
    if not example.allows(chosen.rule):
        return f"it is routed by {chosen.rule}, not by {example.rule}."
    if missed := [address for address in example.to if address not in chosen.recipients]:
        return f"it reaches {', '.join(chosen.recipients)}, not {missed[0]}."
    return ""
