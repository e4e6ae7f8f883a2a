"""Where the embedded broker of a data folder listens. Imported at every start, so its imports stay cheap."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from waybill.disk import write_private
from waybill.errors import UnavailableError


@dataclass(frozen=True)
class BrokerAddress:
    """A loopback listener that speaks SASL_PLAINTEXT with the PLAIN mechanism."""

    bootstrap_servers: str
    username: str
    password: str = field(repr=False)

    @property
    def port(self) -> int:
        return int(self.bootstrap_servers.rpartition(":")[2])


def find_broker(data_dir: Path) -> BrokerAddress:
    """The address of the broker last started in this folder. It may have stopped since."""
    path = _address_file(data_dir)
    try:
        return BrokerAddress(**json.loads(path.read_bytes()))
    except FileNotFoundError:
        raise UnavailableError(
            f"No embedded Kafka broker has been started in {data_dir}. "
            "Run `waybill up` first, or name your own cluster under [kafka] in the settings."
        ) from None
    except PermissionError:
        raise UnavailableError(f"Cannot read {path}. Run this as the user who runs `waybill up`.") from None
    except (ValueError, TypeError):
        raise UnavailableError(f"{path} is damaged. Run `waybill up` to write it again.") from None


def record_broker(data_dir: Path, address: BrokerAddress) -> None:
    write_private(_address_file(data_dir), json.dumps(asdict(address)))


def _address_file(data_dir: Path) -> Path:
    return data_dir / "kafka" / "address.json"
