"""Which deliveries an operator means: the audit's filters, and an address or words, which only content holds."""

from collections.abc import Callable, Iterable

from msgspec import Struct
from msgspec.structs import astuple, replace

from waybill.admin.content_lookup import Sender, naming, retained, with_linked
from waybill.admin.context import AdminContext
from waybill.admin.search import search
from waybill.audit import Filters, NotFoundError
from waybill.audit.known_values import Kind, held, names_rule
from waybill.config.taxonomy import rule_names
from waybill.domain.events import OVER_RATE_LIMIT, SPAM_CHECK_UNAVAILABLE, State
from waybill.domain.ids import normalise_reference, short_reference, time_of
from waybill.domain.spelling import did_you_mean, fold
from waybill.producers.endpoint import spam


class Selection(Struct, frozen=True):
    filters: Filters
    email: str = ""
    text: str = ""
    actor: str = ""
    """Who is searching for the `text`, which the audit records."""

    @property
    def is_everything(self) -> bool:
        """A filter that is only spaces is no filter."""
        given = [self.email, self.text, *astuple(replace(self.filters, zone=""))]
        has_value = any(value.strip() if isinstance(value, str) else value for value in given)
        return self.filters.ids is None and not has_value


async def checked_filters(context: AdminContext, selection: Selection, *, looking: bool = False) -> Filters:
    """Raises `NotFoundError` for an unknown name or id, which would otherwise just match nothing.

    A short reference that several forms share names them all to someone who is only `looking`. Otherwise
    it raises `AmbiguousError`, so that no action reaches a form that its author did not mean.
    """
    filters = selection.filters
    for queue in (filters.queue, filters.counted_in):
        if queue.strip() and not await _audit_knows(context, queue):
            context.queue_named(queue)
    await _check_names(context, filters)
    if filters.ids:
        filters = replace(filters, ids=await _ids_of(context, filters.ids, looking))
    if selection.email.strip():
        filters = await _among(context, filters, await _sent_by(context, Sender(selection.email)))
    if selection.text:
        filters = await _among(context, filters, await search(context, selection.text, selection.actor))
    return filters


async def _among(context: AdminContext, filters: Filters, forms: list[str]) -> Filters:
    ids = await with_linked(context, forms)
    return replace(filters, ids=tuple(ids if filters.ids is None else ids & set(filters.ids)))


async def _ids_of(context: AdminContext, references: tuple[str, ...], several: bool) -> tuple[str, ...]:
    found = await context.audit.named(references, several=several)
    if not found and len(references) > 1 and _is_one_reference(whole := " ".join(references)):
        return await _ids_of(context, (whole,), several)
    ids: list[str] = []
    for typed in references:
        ids += found.get(typed) or [(await context.audit.why(typed))["id"]]  # which says why it is not found
    return tuple(ids)


def _is_one_reference(typed: str) -> bool:
    """A shell splits one that is typed in groups."""
    return bool(short_reference(typed) or time_of(normalise_reference(typed)))


async def _check_names(context: AdminContext, filters: Filters) -> None:
    settings, templates = context.settings, context.writer.pinner.templates
    fields = {field for form in settings.forms.values() for field in form.audit_fields}
    for name in filters.audit_fields:
        await _check(context, "field", name, fields, lambda typed, field: fold(typed) == fold(field))
    if filters.rule.strip():
        await _check(context, "rule", filters.rule, rule_names(settings), names_rule)
    await _check(context, "form", filters.form, settings.forms)
    revisions = {
        *context.control.state.templates,
        *(template.revision for template in templates.values()),
    }
    await _check(context, "template_revision", filters.template_revision, revisions)
    if filters.state.strip().lower() == State.QUARANTINED:
        await _check(
            context,
            "spam_check",
            filters.reason,
            ["honeypot", OVER_RATE_LIMIT, spam.FAILED, SPAM_CHECK_UNAVAILABLE],
        )


async def _check(
    context: AdminContext,
    kind: Kind,
    typed: str,
    current: Iterable[str],
    means: Callable[[str, str], bool] = lambda typed, name: typed.strip().lower() == name,
) -> None:
    """A name that has left the settings is still in the audit."""
    if not typed.strip() or any(means(typed, name) for name in current):
        return
    known = {*current, *await held(context.store, kind)}
    if not any(means(typed, name) for name in known):
        hint = did_you_mean(typed, known) if known else "No form has audit_fields in the settings."
        what = "audit field" if kind == "field" else kind.replace("_", " ")
        raise NotFoundError(f"There is no {what} named {typed[:64]!r}. {hint}")


async def _audit_knows(context: AdminContext, queue: str) -> bool:
    """Another producer may have named a queue that was never defined."""
    name = queue.strip().lower()
    return name in context.settings.queues or name in (await context.audit.figures()).queues


async def _sent_by(context: AdminContext, sender: Sender) -> list[str]:
    """An erased delivery no longer answers to its address, nor does one whose content has expired."""
    forms = await naming(context, sender)
    return await retained(context, [key for key, form in forms.items() if sender.wrote(form.content)])
