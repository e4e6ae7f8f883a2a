"""From the files in `templates_dir` to revisions that depend on no file."""

import re
import unicodedata
from pathlib import Path

from minijinja import TemplateError
from msgspec.structs import replace

from waybill.config.load import read_text, revision_of
from waybill.config.settings import Settings
from waybill.domain.content import Content, Field, File
from waybill.domain.control import TemplateRevision
from waybill.domain.events import DeliveryRequested
from waybill.domain.spelling import did_you_mean
from waybill.errors import SettingsError
from waybill.rendering import Part, bundle, variables

DEFAULT = "default"
BUILT_IN = Path(__file__).parent / "starter" / "templates"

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


def load_templates(settings: Settings) -> dict[str, TemplateRevision]:
    """Those that the queues use, by name, each tried on sample forms."""
    folder = settings.templates_dir
    for queue_name, queue in settings.queues.items():
        name = queue.template
        if name != DEFAULT and not any((folder / f"{name}{suffix}").exists() for suffix in _SUFFIXES):
            known = {DEFAULT, *(path.name.partition(".")[0] for path in folder.glob("[!.]*.*"))}
            raise SettingsError(
                f"queues.{queue_name}.template: {folder} has no {name}.subject.txt, {name}.txt or "
                f"{name}.html. {did_you_mean(name, known)}"
            )
    return {name: _load(folder, name) for name in sorted({q.template for q in settings.queues.values()})}


def _load(folder: Path, name: str) -> TemplateRevision:
    subject, text, html = parts = [_part(folder, name, suffix) for suffix in _SUFFIXES]
    if _is_empty(text) and _is_empty(html):
        paths = " and ".join(str(_path(folder, name, suffix)) for suffix in _SUFFIXES[1:])
        raise SettingsError(f"{paths} are both empty. Fill one in, or delete them to use Waybill's own.")
    if _is_empty(subject):
        raise SettingsError(f"{_path(folder, name, _SUFFIXES[0])} is empty. Write the email's subject in it.")
    revision = revision_of("\0".join([name, *parts]))
    return TemplateRevision(revision=revision, name=name, subject=subject, text=text, html=html)


def _is_empty(bundled: str) -> bool:
    """One that uses a variable may be blank only for the samples."""
    part = Part(bundled, html=False)
    if any(map(part.engine.undeclared_variables_in_template, part.sources)):
        return False
    return not part.render().strip()


def _path(folder: Path, name: str, suffix: str) -> Path:
    own = folder / f"{name}{suffix}"
    return own if own.exists() else _locate(folder, DEFAULT + suffix)


def _part(folder: Path, name: str, suffix: str) -> str:
    path = _path(folder, name, suffix)
    others: dict[str, str] = {}
    bundled = bundle(_gather(folder, path, others), others)
    part = Part(bundled, html=suffix == ".html", trial=True)
    try:
        for file in part.sources:
            part.engine.undeclared_variables_in_template(file)  # compiles even what the trials do not reach
        for trial in _TRIALS:
            part.render(**trial)
    except TemplateError as error:
        raise SettingsError(_explained(error, folder, path)) from None
    except Exception as error:  # from a method of a string that the template called
        raise SettingsError(f"{path}: {error}.") from None
    return bundled


def _explained(error: TemplateError, folder: Path, path: Path) -> str:
    """Only the error's text says what went wrong inside an included file."""
    causes = _CAUSE.findall(str(error))
    if not causes:
        return f"{path}: {error.message}."
    fault, file, line = causes[-1]
    hint = " A form's own fields are written like field.message." if fault.startswith("undefined") else ""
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
    built_in = file.partition(".")[0] == DEFAULT and not (folder / file).exists()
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
