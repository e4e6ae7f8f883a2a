"""Every role as a child process, with the embedded broker if the settings name no other."""

import http.client
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import structlog

from waybill.adapters.clock import SystemClock
from waybill.cli.wiring.process import configure_logging
from waybill.config.advice import load_role_settings
from waybill.config.kafka import KafkaSettings
from waybill.config.settings import Settings
from waybill.config.values import local_address, split_listen
from waybill.embedded.broker import Broker, Chosen
from waybill.embedded.claims import check_port_free, claim_folder
from waybill.embedded.restarts import Restarts
from waybill.embedded.supervisor import Supervisor
from waybill.errors import WaybillError
from waybill.templates import load_templates
from waybill.upkeep.folder import keep_private, remove_leftovers, require_no_half_restore

T = TypeVar("T")

WAYBILL = (sys.executable, "-m", "waybill")

# A file and not a process id, which can be stale, or be another process's outside a container.
_RELOAD_REQUEST = "reload-request"
_RELOAD_WAIT_S = 3
_COMPLAIN_EVERY_S = 30

logger = structlog.get_logger()


def run_up(config: Path, workers: int) -> None:
    settings = load_role_settings(config)
    with suppress(KeyboardInterrupt), running(config, settings, workers) as supervisor:
        wait_until(supervisor, lambda: is_ready(settings))
        print(
            addresses(settings), "After an edit, run `waybill reload`. Ctrl-C stops it.", sep="\n", flush=True
        )
        supervise(supervisor, settings.data_dir)


def supervise(supervisor: Supervisor, data_dir: Path) -> None:
    """Until Ctrl-C or SIGTERM. A request to reload becomes the SIGHUP that the supervisor passes on."""
    stopped = threading.Event()

    def watch() -> None:
        while not stopped.wait(0.2):
            try:
                if _take(data_dir / _RELOAD_REQUEST):
                    signal.raise_signal(signal.SIGHUP)
            except OSError as error:
                logger.error("reload_request_unread", cause=error.strerror)
                stopped.wait(_COMPLAIN_EVERY_S)

    threading.Thread(target=watch, daemon=True).start()
    supervisor.run()
    stopped.set()


def ask_to_reload(data_dir: Path) -> None:
    request, deadline = data_dir / _RELOAD_REQUEST, time.monotonic() + _RELOAD_WAIT_S
    nobody = WaybillError(
        f"No `waybill up` is ready in {data_dir}. Start it, or send SIGHUP to each `waybill run`."
    )
    try:
        request.touch()
    except FileNotFoundError:
        raise nobody from None
    except OSError as error:
        raise WaybillError(f"Cannot write {request}: {error.strerror}. Run this as Waybill's user.") from None
    while request.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    if _take(request):
        raise nobody


def _take(request: Path) -> bool:
    try:
        request.unlink()
    except FileNotFoundError:
        return False
    return True


@contextmanager
def running(config: Path, settings: Settings, workers: int) -> Iterator[Supervisor]:
    """Whatever can be refused is refused before anything starts."""
    load_templates(settings)
    configure_logging("up")
    keep_private(settings.data_dir)
    restarts, clock = Restarts(settings.data_dir), SystemClock()
    with (
        claim_folder(settings.data_dir),
        Supervisor(ended=lambda name: restarts.add(name, clock.now())) as supervisor,
    ):
        require_no_half_restore(settings.data_dir)
        remove_leftovers(settings.data_dir)
        restarts.clear()
        check_port_free(settings.intake.listen, "intake.listen")
        check_port_free(settings.admin.listen, "admin.listen")
        if not settings.kafka.bootstrap_servers:
            broker = Broker(settings.data_dir, settings.kafka.maven_url, _chosen(settings.kafka))
            supervisor.start("kafka", broker.command())
            broker.wait_ready(is_running=lambda: supervisor.is_running("kafka"))
        roles = {"admin": "admin", "intake": "intake"} | {f"worker-{n + 1}": "worker" for n in range(workers)}
        if settings.clickhouse.url:
            roles["projector"] = "projector"
        for name, role in roles.items():
            command = [*WAYBILL, "run", role, "--config", str(config.absolute())]
            supervisor.start(name, command, group="roles", reloads=True)
        yield supervisor


def _chosen(kafka: KafkaSettings) -> Chosen:
    if not kafka.listen:
        return Chosen()
    check_port_free(kafka.listen, "kafka.listen")
    return Chosen(split_listen(kafka.listen)[1], kafka.username, kafka.password.get_secret_value())


def wait_until(supervisor: Supervisor, condition: Callable[[], T | None]) -> T:
    while not (value := condition()):
        supervisor.poll()
        time.sleep(0.1)
    return value


def is_ready(settings: Settings) -> bool:
    return answers(settings.intake.listen, "/readyz") and answers(settings.admin.listen, "/readyz")


def answers(listen: str, path: str) -> bool:
    try:
        with closing(http.client.HTTPConnection(local_address(listen), timeout=10)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False


def addresses(settings: Settings) -> str:
    forms = [
        f"  Form     http://{local_address(settings.intake.listen)}/forms/{form}" for form in settings.forms
    ]
    token = "WAYBILL_ADMIN__TOKEN" if settings.admin.token else settings.data_dir / "admin-token"
    console = (
        f"  Console  http://{local_address(settings.admin.listen)}/  (sign in with the token in {token})"
    )
    login = settings.data_dir / "kafka" / "address.json"
    kafka = [f"  Kafka    {settings.kafka.listen}  (SASL PLAIN, with the login in {login})"]
    return "\n".join(["Waybill is ready.", *forms, console, *(kafka if settings.kafka.listen else ())])
