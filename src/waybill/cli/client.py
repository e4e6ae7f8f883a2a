"""How commands reach the admin listener. It uses `http.client`, which loads in a tenth of httpx's time."""

import getpass
import http.client
import io
import json
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from waybill.errors import SettingsError, UnavailableError, WaybillError

if TYPE_CHECKING:
    from waybill.config.settings import Settings

_TIMEOUT_S = 900


def segment(text: str) -> str:
    return quote(text.replace("/", " ").strip() or "-", safe="", errors="replace")


class Admin:
    def __init__(self, config: Path) -> None:
        from waybill.admin.tokens import main_token
        from waybill.config.client import load_client_settings
        from waybill.config.values import local_address

        self._config = config
        self.settings = load_client_settings(config) or self.all_settings()
        self._address = local_address(self.settings.admin.listen)
        try:
            token = main_token(self.settings)
        except WaybillError:
            self.all_settings()  # a misspelt data_dir would be the cause
            raise
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        with suppress(KeyError, OSError):  # a container's user may have no name
            self._headers["X-Waybill-User"] = quote(getpass.getuser(), errors="replace")

    def all_settings(self) -> "Settings":
        from waybill.config.load import load_settings

        return load_settings(self._config)

    def zoned(self, which: dict[str, Any]) -> dict[str, Any]:
        """A date in a filter is a day at the office."""
        return {**which, "zone": str(self.settings.office.timezone)}

    def call(self, path: str, body: object = None) -> Any:
        """A GET, or with a body a POST."""
        with self.open(path, body) as reply:
            return json.load(reply)

    def lines(self, path: str, body: object) -> Iterator[Any]:
        with self.open(path, body) as reply:
            # The reply's own `readline` takes a connection that drops between chunks for the end.
            for line in io.TextIOWrapper(reply, "utf-8", newline="\n"):
                item = json.loads(line)
                if "error" in item:
                    raise WaybillError(item["error"])
                yield item

    @contextmanager
    def open(self, path: str, body: object = None) -> Iterator[http.client.HTTPResponse]:
        method, data = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        with closing(self._connect()) as connection:
            try:
                connection.request(method, f"/api/{path}", data, self._headers)
                reply = connection.getresponse()
            except (OSError, http.client.HTTPException):
                raise UnavailableError(
                    f"Waybill at {self._address} took the request, but gave no answer. "
                    "An action may have been done: check before you repeat it."
                ) from None
            try:
                if reply.status != 200:
                    raise self._refusal(reply)
                yield reply
            except (ConnectionResetError, TimeoutError, http.client.HTTPException):
                raise UnavailableError("The answer was cut off, so it is not complete. Try again.") from None
            except (json.JSONDecodeError, UnicodeDecodeError):
                raise WaybillError(
                    f"What answers at {self._address} is not Waybill. Check admin.listen."
                ) from None

    def _connect(self) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection(self._address, timeout=_TIMEOUT_S)
        try:
            connection.connect()
        except OSError:
            self.all_settings()  # a slip in them, such as a misspelt [admin], is the likelier cause
            raise UnavailableError(
                f"Waybill does not answer at {self._address}. Start it with `waybill up`, or check admin.listen."
            ) from None
        return connection

    def _refusal(self, reply: http.client.HTTPResponse) -> WaybillError:
        if reply.status == 401:
            return WaybillError(
                "The admin listener refused the token. Check WAYBILL_ADMIN__TOKEN and data_dir."
            )
        if reply.getheader("Content-Type") != "application/problem+json":
            return WaybillError(
                f"{self._address} answered {reply.status}. Check admin.listen, and Waybill's log."
            )
        return (SettingsError if reply.status == 400 else WaybillError)(json.load(reply)["detail"])
