"""The forms in an HTML page, as a browser would post them."""

import re
from dataclasses import dataclass, field
from html.parser import HTMLParser
from pathlib import Path

import webencodings

from waybill.domain.encodings import encoding_named
from waybill.domain.nesting import unwrapped
from waybill.domain.spelling import fold
from waybill.errors import SettingsError

_BUTTONS = ("submit", "image", "button", "reset")


@dataclass
class Control:
    name: str
    kind: str
    choices: list[str] = field(default_factory=list)  # empty if the visitor types the value
    prompt: str | None = None  # a list's first entry, which may be only "Choose one"
    required: bool = False


@dataclass
class PageForm:
    attributes: dict[str, str]
    controls: dict[str, Control] = field(default_factory=dict)  # by folded name
    unnamed: list[str] = field(default_factory=list)  # controls that a browser does not send
    page_charset: str = ""
    has_widget: bool = False

    def control(self, name: str) -> Control | None:
        """By its own name, or by the one that it has inside a builder's group."""
        plain_names = unwrapped([control.name for control in self.controls.values()])
        full_names = {plain: full for full, plain in plain_names.items()}
        return self.controls.get(full_names.get(fold(name), fold(name)))

    @property
    def charset(self) -> str:
        """What it is posted in; "" if the page does not say."""
        labels = [*re.split(r"[\s,]+", self.attributes.get("accept-charset", "")), self.page_charset]
        name = next((encoding.name for label in labels if (encoding := encoding_named(label))), "")
        return "utf-8" if name.startswith("utf-16") else name

    @property
    def target(self) -> str:
        """The form's name in `action`, or "" if that is not a path of intake's."""
        path = re.split("[?#]", self.attributes.get("action", "").strip())[0]
        found = re.search(r"/(?:forms|f)/([^/]+)/?$", path)
        return found[1] if found else ""


class _Page(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.forms: list[PageForm] = []
        self.charset = ""
        self.has_widget = False
        self._form: PageForm | None = None
        self._by_id: dict[str, PageForm] = {}  # a control can name its form, even one that comes later
        self._select: Control | None = None
        self._label: list[str] | None = None  # of an option that has no `value`, and so sends its text

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        self._end_option()
        self.has_widget |= bool(re.search(r"turnstile|captcha", f"{given.get('class')} {given.get('src')}"))
        form = self._named(given["form"]) if "form" in given else self._form
        if tag == "meta":
            self._meta(given)
        elif tag == "form":
            self._form = self._named(given["id"]) if given.get("id") else PageForm({})
            self._form = PageForm({}) if self._form.attributes else self._form  # an id that is used twice
            self._form.attributes |= given
            self.forms.append(self._form)
        elif tag == "option":
            self._start_option(given)
        elif form and "disabled" not in given and tag in ("input", "select", "textarea", "button"):
            self._add_control(form, tag, given)

    def handle_data(self, data: str) -> None:
        if self._label is not None:
            self._label.append(data)

    def handle_endtag(self, tag: str) -> None:
        self._end_option()
        if tag == "select":
            self._select = None
        elif tag == "form":
            self._form = None

    def _named(self, form_id: str) -> PageForm:
        return self._by_id.setdefault(form_id, PageForm({}))

    def _meta(self, given: dict[str, str]) -> None:
        found = re.search(r"charset=['\"]?([\w-]+)", given.get("content", ""), re.IGNORECASE)
        in_header = found[1] if found and given.get("http-equiv", "").lower() == "content-type" else ""
        self.charset = self.charset or given.get("charset", "") or in_header

    def _add_control(self, form: PageForm, tag: str, given: dict[str, str]) -> None:
        kind = given.get("type", "submit" if tag == "button" else tag).lower()
        if kind in _BUTTONS:
            # A second button, such as Preview, may post somewhere else.
            if "formaction" not in given:
                form.attributes |= {
                    name[4:]: given[name] for name in ("formmethod", "formenctype") if name in given
                }
        elif name := given.get("name"):
            control = form.controls.setdefault(fold(name), Control(name, kind, required="required" in given))
            self._select = control if tag == "select" else None
            if kind in ("radio", "checkbox", "hidden") and given.get("value", "").strip():
                control.choices.append(given["value"])
        elif kind not in ("checkbox", "hidden"):  # a box to tick may be only for the browser to insist on
            form.unnamed.append(f'<{tag} id="{given["id"]}">' if given.get("id") else f"<{tag}>")

    def _start_option(self, given: dict[str, str]) -> None:
        if "disabled" in given:
            self._add_option("")
        elif "value" in given:
            self._add_option(given["value"])
        else:
            self._label = []

    def _end_option(self) -> None:
        if self._label is not None:
            self._add_option(" ".join("".join(self._label).split()))
            self._label = None

    def _add_option(self, value: str) -> None:
        if self._select:
            if self._select.prompt is None:
                self._select.prompt = value
            if fold(value):
                self._select.choices.append(value)


def forms_at(path: Path) -> list[PageForm]:
    """A page is read in the charset that it declares. Its markup can be read in any."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}.") from None
    markup, marked = webencodings.decode(data, "windows-1252")
    if marked.name != "windows-1252":  # it starts with a byte order mark
        return forms_in(markup, marked.name)
    declared = encoding_named(_parsed(markup).charset)
    usable = declared and not declared.name.startswith("utf-16")
    return forms_in(webencodings.decode(data, declared if declared and usable else "utf-8")[0])


def forms_in(html: str, charset: str = "") -> list[PageForm]:
    page = _parsed(html)
    for form in page.forms:
        form.page_charset, form.has_widget = charset or page.charset, page.has_widget
    return page.forms


def _parsed(html: str) -> _Page:
    page = _Page()
    page.feed(html)
    page.close()
    return page
