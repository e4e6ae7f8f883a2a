"""Who may use the admin listener. Named tokens are kept as hashes, and a change takes effect at once."""

import hmac
import json
import re
import secrets
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from waybill.errors import SettingsError, WaybillError

if TYPE_CHECKING:
    from filelock import FileLock

    from waybill.config.client import ClientSettings

Role = Literal["auditor", "viewer", "operator"]

MAIN_FILE = "admin-token"
MAIN_NAME = "admin"
_RESERVED = (MAIN_NAME, "waybill")


class Principal(NamedTuple):
    name: str
    role: Role
    digest: str

    @property
    def may_read_content(self) -> bool:
        return self.role in ("viewer", "operator")

    @property
    def may_act(self) -> bool:
        return self.role == "operator"


def main_token(settings: "ClientSettings", *, make: bool = False) -> str:
    path = settings.data_dir / MAIN_FILE
    if given := settings.admin.token.get_secret_value():
        return given
    try:
        if make and not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _write(path, _new_token() + "\n")
        token = path.read_text().strip()
    except FileNotFoundError:
        raise WaybillError(
            f"There is no {path} yet. Run `waybill up`, or set WAYBILL_ADMIN__TOKEN."
        ) from None
    except OSError as error:
        raise WaybillError(f"Cannot use {path}: {error.strerror}. Set WAYBILL_ADMIN__TOKEN.") from None
    if not token:
        raise SettingsError(f"{path} is empty. Delete it, and Waybill writes another when it starts.")
    return token


class Tokens:
    def __init__(self, data_dir: Path, main: str = "") -> None:
        self.main = main
        self._path = data_dir / "tokens.json"

    def identify(self, token: str) -> Principal | None:
        return self.with_digest(_digest(token.strip()))

    def with_digest(self, digest: str) -> Principal | None:
        main = [Principal(MAIN_NAME, "operator", _digest(self.main))] if self.main else []
        return next(
            (known for known in (*main, *self.named()) if hmac.compare_digest(known.digest, digest)), None
        )

    def named(self) -> list[Principal]:
        try:
            return [Principal(**entry) for entry in json.loads(self._path.read_bytes())]
        except FileNotFoundError:
            return []
        except (OSError, ValueError, TypeError):
            raise WaybillError(
                f"{self._path} cannot be read. Restore it, or delete it and make new tokens."
            ) from None

    def create(self, name: str, role: Role) -> str:
        if not re.fullmatch(r"[\w.@-]{1,64}", name) or name.lower() in _RESERVED:
            raise SettingsError(
                f"{name!r} cannot name a token. Use letters, digits and . @ - _, such as front-desk."
            )
        token = _new_token()
        with self._locked():
            if any(known.name == name for known in self.named()):
                raise WaybillError(
                    f"There is already a token named {name}. Revoke it first, or choose another name."
                )
            self._save([*self.named(), Principal(name, role, _digest(token))])
        return token

    def revoke(self, name: str) -> None:
        with self._locked():
            kept = [known for known in self.named() if known.name != name]
            if len(kept) == len(self.named()):
                raise WaybillError(f"There is no token named {name!r}. `waybill token list` shows them.")
            self._save(kept)

    def _locked(self) -> "FileLock":
        from filelock import FileLock  # every command reads the main token, and few need this

        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return FileLock(self._path.with_suffix(".lock"))

    def _save(self, principals: list[Principal]) -> None:
        _write(self._path, json.dumps([principal._asdict() for principal in principals], indent=2))


def _new_token() -> str:
    return "wb_" + secrets.token_urlsafe(32)


def _digest(token: str) -> str:
    return sha256(token.encode(errors="replace")).hexdigest()


def _write(path: Path, text: str) -> None:
    from waybill.disk import write_private  # slow to load, and most commands only read a token

    write_private(path, text)
