"""Running the routing examples that the settings keep."""

from collections.abc import Iterator

from waybill.config.routing import ExampleSettings
from waybill.config.settings import Settings
from waybill.config.taxonomy import routing_of, why_review
from waybill.domain.routing import Route, route
from waybill.domain.spelling import did_you_mean
from waybill.domain.submission import flatten, read_form
from waybill.errors import SubmissionError


def failed_examples(settings: Settings) -> Iterator[str]:
    """A diversion is a passing measure, so it is left out: an example states where a form belongs."""
    queues = {name: queue.model_copy(update={"divert_to": ""}) for name, queue in settings.queues.items()}
    undiverted = settings.model_copy(update={"queues": queues})
    for number, example in enumerate(settings.examples, 1):
        if fault := _fault(undiverted, example):
            yield f"examples[{number}]: {fault}"


def _fault(settings: Settings, example: ExampleSettings) -> str:
    form = example.form or next(iter(settings.forms))
    if form not in settings.forms:
        return f"there is no form named {form!r}. {did_you_mean(form, settings.forms)}"
    try:
        answers = read_form(flatten(example.fields), ()).answers
    except SubmissionError as error:
        return str(error)
    routing = routing_of(settings, form)
    if example.at:
        times = {"": int(settings.office.instant(example.at).timestamp() * 1_000)}
    else:
        is_open = routing.office.sample_times()
        times = {f"with the office {'open' if state else 'closed'}, ": at for state, at in is_open.items()}
    faults = {
        when: _mismatch(settings, form, example, route(routing, answers, at)) for when, at in times.items()
    }
    if len(set(faults.values())) == 1:
        return faults.popitem()[1]
    return next(when + fault for when, fault in faults.items() if fault)


def _mismatch(settings: Settings, form: str, example: ExampleSettings, chosen: Route) -> str:
    if chosen.queue != example.queue:
        reason = why_review(settings, form, chosen.rule)
        return f"it goes to {chosen.queue} by {chosen.rule}, not to {example.queue}. {reason}".rstrip()
    if example.rule not in ("", chosen.rule, chosen.rule.removeprefix("rule:")):
        return f"it is routed by {chosen.rule}, not by {example.rule}."
    if missed := [address for address in example.to if address not in chosen.recipients]:
        return f"it reaches {', '.join(chosen.recipients)}, not {missed[0]}."
    return ""
