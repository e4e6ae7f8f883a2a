"""What can be set on an account, before it starts or while it runs."""

from collections.abc import Mapping
from typing import Annotated, TypeVar

import msgspec

from waybill.errors import SettingsError
from waybill.sandbox.profiles import ProfileName

Count = Annotated[int, msgspec.Meta(ge=0)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=86_400)]
SettingsT = TypeVar("SettingsT", bound=msgspec.Struct)


class AccountSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A limit of None, or a rate of 0, is no limit. An `api_key` of None accepts any key, or none."""

    profile: ProfileName = "iresendly"
    api_key: str | None = None
    revoked: bool = False
    suspended: bool = False
    sending_only: bool = False
    rate: Count | None = None
    other_traffic: Count = 0
    daily_quota: Count | None = None
    monthly_quota: Count | None = None
    billing_day: Annotated[int, msgspec.Meta(ge=1, le=28)] = 1
    refused_addresses: frozenset[str] = frozenset()
    verified_domains: frozenset[str] | None = None
    hook_secret: Annotated[str, msgspec.Meta(pattern=r"\Awhsec_[A-Za-z0-9+/]{4,}={0,2}\Z")] | None = None
    latency: Seconds = 0.0


def changed(settings: SettingsT, changes: Mapping[str, object]) -> SettingsT:
    """Unlike `replace`, this checks names, types and ranges."""
    try:
        return msgspec.convert({**msgspec.structs.asdict(settings), **changes}, type(settings))
    except msgspec.ValidationError as error:
        raise SettingsError(f"A sandbox setting is wrong: {error}") from None
