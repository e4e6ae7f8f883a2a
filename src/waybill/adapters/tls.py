"""Which authorities a connection to a service outside trusts."""

import ssl
from pathlib import Path

from waybill.errors import SettingsError


def tls_context(ca_file: Path | None) -> ssl.SSLContext:
    if ca_file is None:
        import httpx  # slow to load

        return httpx.create_ssl_context()
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise SettingsError(
            f"The provider's ca_file {ca_file} is not a readable PEM certificate: {error.strerror}"
        ) from None
