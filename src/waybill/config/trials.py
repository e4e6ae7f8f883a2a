"""An example from the settings, ready to be routed; and what the examples teach the hazard detector."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from waybill.config.hazards import shipped_model
from waybill.config.routing import ExampleSettings, OfficeSettings
from waybill.domain.form_fields import flatten
from waybill.domain.form_reading import read_form
from waybill.domain.hazards.detector import Detector, Verdict
from waybill.domain.hazards.kinds import OTHER
from waybill.domain.routing import Answers, Route, Routing, account, route_given


class Trial(NamedTuple):
    example: ExampleSettings
    routing: Routing
    answers: Answers
    times: dict[str, int]  # under the words that introduce a fault at that time

    @property
    def text(self) -> str:
        return account(self.routing, self.answers)

    def routes(self, verdict: Verdict) -> dict[str, Route]:
        return {when: route_given(verdict, self.routing, self.answers, at) for when, at in self.times.items()}

    def needs(self) -> bool | None:
        """Whether its text must count as a hazard, if that is what decides whether it holds."""
        example = self.example
        paged, unpaged = (self.routes(verdict).values() for verdict in (Verdict(OTHER, sure=True), Verdict()))
        if _meet(example, paged):
            return None if _meet(example, unpaged) else True
        # Naming another rule for the same queue at night must not stop "no heat" from paging by day.
        elsewhere = any(chosen.queue != example.queue for chosen in paged)
        return False if elsewhere and _meet(example, unpaged) else None


def _meet(example: ExampleSettings, routes: Iterable[Route]) -> bool:
    return all(chosen.queue == example.queue and example.allows(chosen.rule) for chosen in routes)


def trial_of(example: ExampleSettings, routing: Routing, office: OfficeSettings) -> Trial:
    """Raises `SubmissionError`."""
    if example.at:
        times = {"": int(office.instant(example.at).timestamp() * 1_000)}
    else:
        is_open = routing.office.sample_times()
        times = {f"with the office {'open' if state else 'closed'}, ": at for state, at in is_open.items()}
    return Trial(example, routing, read_form(flatten(example.fields), ()).answers, times)


def taught_by(trials: Sequence[Trial]) -> Detector:
    """An example teaches only where the verdict decides whether it holds, and the detector's is wrong.

    One lesson can upset a similar example, which then becomes a lesson too.
    """
    wanted = {trial.text: hazard for trial in trials if trial.text and (hazard := trial.needs()) is not None}
    lessons: dict[str, bool] = {}
    while True:
        detector = Detector(shipped_model(), lessons)
        wrong = {text: hazard for text, hazard in wanted.items() if detector.judge(text).sure != hazard}
        if wrong.keys() <= lessons.keys():
            return detector
        lessons = lessons | wrong
