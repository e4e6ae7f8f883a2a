"""From the files in `templates_dir` to revisions that depend on no file."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from minijinja import TemplateError
from msgspec.structs import replace

from waybill.config.document import read_text
from waybill.config.load import revision_of
from waybill.config.receipts import RECEIPTS
from waybill.config.settings import Settings
from waybill.domain.content import Content, Field, File
from waybill.domain.control import TemplateRevision
from waybill.domain.events import TO_VISITOR, DeliveryRequested
from waybill.domain.spelling import did_you_mean
from waybill.errors import SettingsError
from waybill.rendering import Part, bundle, receipt_variables, variables

DEFAULT = "default"
RECEIPT = "receipt"
BUILT_IN = Path(__file__).parent / "starter" / "templates"

_WEBHOOK_FORMATS = ("json", "slack", "teams", "pagerduty")
_MISPLACED = "A webhook's template is a setting of its provider, not of the queue."
_SUFFIXES = (".subject.txt", ".txt", ".html")
_CAUSE = re.compile(r"(?:\A|\ncaused by: )(.*) \(in (.*):(\d+)\)$", re.MULTILINE)
_COMMENT = re.compile(r"\{#.*?#\}|\{%[-+]?\s*raw\b.*?endraw\s*[-+]?%\}", re.DOTALL)
_REFERENCE = re.compile(
    r"""\{%[-+]?\s*(?:extends|include|import|from)\b\s*(?:(["'])([^"'\n]+)\1(?=\s*(?:[-+]?%\}|(?!if)\w)))?"""
)
_TAG = re.compile(r"\{[{%].*?(?:[}%]\}|\Z)", re.DOTALL)
_QUOTED = re.compile(r"""(["']).*?\1""")

_PINNED = DeliveryRequested(
    delivery_id="0" * 26,
    at=0,
    form="contact",
    queue="review",
    owner="office",
    recipients=(),
    rule="review:missing",
    settings_revision="",
    template_revision="",
    delivery_key="",
)
_FULL = Content(
    fields=(Field("name", "Ann"), Field("message", "Hello")),
    files=(File("photo.jpg", "image/jpeg", 1, ""),),
    reply_to="ann@example.com",
    reply_name="Ann",
    subject="Hello",
)
_TRIALS = (
    variables(_PINNED, Content(fields=_FULL.fields[1:])),
    variables(replace(_PINNED, suspect="honeypot", reference="0" * 8, forwarded_from="1" * 26), _FULL),
)
_RECEIPT_TRIALS = tuple(
    receipt_variables(replace(_PINNED, cause=cause), Content(fields=fields))
    for cause in TO_VISITOR
    for fields in ((), (Field("promise", "Soon."), Field("emergency_phone", "0100")))
)
_RECEIPT_ADVICE = f"A receipt has none of the visitor's words, only {', '.join(_RECEIPT_TRIALS[0])}."


def load_templates(settings: Settings) -> dict[str, TemplateRevision]:
    """Those that the queues use, by name, each tried on sample forms."""
    folder = settings.templates_dir
    defaults: dict[str, str] = {}
    for queue_name, queue in settings.queues.items():
        name, default = queue.template, RECEIPT if queue_name == RECEIPTS and not queue.to else DEFAULT
        if defaults.setdefault(name, default) != default:
            raise SettingsError(f"queues.{queue_name}.template: receipts and staff mail cannot share {name}.")
        if name != default and not any((folder / f"{name}{suffix}").exists() for suffix in _SUFFIXES):
            known = {DEFAULT, *(path.name.partition(".")[0] for path in folder.glob("[!.]*.*"))}
            raise SettingsError(
                f"queues.{queue_name}.template: {folder} has no {name}.subject.txt, {name}.txt or "
                f"{name}.html. {_MISPLACED if name in _WEBHOOK_FORMATS else did_you_mean(name, known)}"
            )
    return {name: _load(folder, name, default) for name, default in sorted(defaults.items())}


def _load(folder: Path, name: str, default: str) -> TemplateRevision:
    """A part that `name` lacks is that of `default`."""
    paths = [_path(folder, name + suffix, default + suffix) for suffix in _SUFFIXES]
    trials = _RECEIPT_TRIALS if default == RECEIPT else _TRIALS
    subject, text, html = parts = [_part(folder, path, trials) for path in paths]
    if _is_empty(text) and _is_empty(html):
        raise SettingsError(
            f"{paths[1]} and {paths[2]} are both empty. Fill one in, or delete them to use Waybill's own."
        )
    if _is_empty(subject):
        raise SettingsError(f"{paths[0]} is empty. Write the email's subject in it.")
    revision = revision_of("\0".join([name, *parts]))
    return TemplateRevision(revision=revision, name=name, subject=subject, text=text, html=html)


def _is_empty(bundled: str) -> bool:
    """One that uses a variable may be blank only for the samples."""
    part = Part(bundled, html=False)
    if any(map(part.engine.undeclared_variables_in_template, part.sources)):
        return False
    return not part.render().strip()


def _path(folder: Path, own: str, default: str) -> Path:
    return folder / own if (folder / own).exists() else _locate(folder, default)


def _part(folder: Path, path: Path, trials: Sequence[dict[str, Any]]) -> str:
    others: dict[str, str] = {}
    bundled = bundle(_gather(folder, path, others), others)
    part = Part(bundled, html=path.suffix == ".html", trial=True)
    try:
        for file in part.sources:
            part.engine.undeclared_variables_in_template(file)  # compiles even what the trials do not reach
        for trial in trials:
            part.render(**trial)
    except TemplateError as error:
        advice = (
            _RECEIPT_ADVICE
            if trials is _RECEIPT_TRIALS
            else "A form's own fields are written like field.message."
        )
        raise SettingsError(_explained(error, folder, path, advice)) from None
    except Exception as error:  # from a method of a string that the template called
        raise SettingsError(f"{path}: {error}.") from None
    return bundled


def _explained(error: TemplateError, folder: Path, path: Path, if_undefined: str) -> str:
    """Only the error's text says what went wrong inside an included file."""
    causes = _CAUSE.findall(str(error))
    if not causes:
        return f"{path}: {error.message}."
    fault, file, line = causes[-1]
    hint = f" {if_undefined}" if fault.startswith("undefined") else ""
    path = _locate(folder, file) if file else path
    if fault.startswith("syntax"):
        hint = _stray_character(read_text(path), int(line))
    return f"{path}, line {line}: {fault}.{hint}"


def _stray_character(source: str, line: int) -> str:
    """Word processors and web pages put in characters that look like the plain ones."""
    for tag in _TAG.finditer(_without_comments(source)):
        first = tag.string.count("\n", 0, tag.start()) + 1
        if first <= line <= first + tag[0].count("\n"):
            for character in _QUOTED.sub("", tag[0]):
                if not (character.isascii() or character.isalnum()):
                    name = unicodedata.name(character, "character").lower()
                    kind = "a curly quote" if "quotation" in name else f"a {name}"
                    return f" The tag holds {kind} (U+{ord(character):04X}). Type it again in a plain text editor."
    return ""


def _without_comments(source: str) -> str:
    """With every line where it was."""
    return _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), source)


def _locate(folder: Path, file: str) -> Path:
    built_in = file.partition(".")[0] in (DEFAULT, RECEIPT) and not (folder / file).exists()
    return (BUILT_IN if built_in else folder) / file


def _gather(folder: Path, path: Path, others: dict[str, str]) -> str:
    """Gives a file's text, and adds to `others` every file that it refers to."""
    source = read_text(path)
    code = _without_comments(source)
    for reference in _REFERENCE.finditer(code):
        line, file = code.count("\n", 0, reference.start()) + 1, reference[2]
        if file is None:
            hint = _stray_character(source, line)
            raise SettingsError(
                f"{path}, line {line}: name one file, in quotes, so that it can be pinned.{hint}"
            )
        other = _locate(folder, file)
        if ".." in Path(file).parts or Path(file).is_absolute() or not other.is_file():
            raise SettingsError(f"{path}, line {line}: there is no {file} in {folder}.")
        if file not in others:
            others[file] = ""  # so that files which refer to each other are read once
            others[file] = _gather(folder, other, others)
    return source
