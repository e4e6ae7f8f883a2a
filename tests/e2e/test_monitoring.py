"""deploy/monitoring, against promtool and against a Prometheus that scrapes a running Waybill."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support.programs import program
from tests.support.starter import kafka_section, starter
from tests.support.waiting import wait_until
from waybill.admin.alerts import PROVIDER_ALERTS, QUEUE_ALERTS, SYSTEM_ALERTS
from waybill.embedded.claims import LOOPBACK, free_ports

ROOT = Path(__file__).parents[2]
SHIPPED = ROOT / "deploy/monitoring"
MANUAL = ROOT / "docs/monitoring.md"
ALERTS = (*QUEUE_ALERTS, *PROVIDER_ALERTS, *SYSTEM_ALERTS)
GROUPS = yaml.safe_load((SHIPPED / "rules.yml").read_text())["groups"]
RULES = [rule for group in GROUPS for rule in group["rules"]]
DASHBOARD = json.loads((SHIPPED / "dashboard.json").read_text())


def promtool(*arguments, given=None):
    done = subprocess.run([program("promtool"), *arguments], input=given, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_pass_their_own_tests():
    promtool("test", "rules", SHIPPED / "rules.test.yml")


def test_each_of_waybills_alerts_fires_one_rule_which_names_its_runbook_entry(tmp_path):
    relayed = {rule["annotations"]["runbook"].removeprefix("docs/runbook.md#"): rule for rule in RULES}
    assert set(relayed) == {*ALERTS, "waybill_down"}

    def case(firing):
        labels = f'alert="{firing}", alertname="{relayed[firing]["alert"]}"'
        expected = {"labels": f"{{{labels}}}", "value": 1}
        query = 'count by (alert, alertname) (ALERTS{alertstate="firing"})'
        return {
            "name": firing,
            "interval": "1m",
            "input_series": [
                {"series": f'waybill_alert{{alert="{alert}"}}', "values": str(int(alert == firing))}
                for alert in ALERTS
            ],
            "promql_expr_test": [{"expr": query, "eval_time": "0m", "exp_samples": [expected]}],
        }

    cases = {"rule_files": [str(SHIPPED / "rules.yml")], "tests": [case(alert) for alert in ALERTS]}
    (tmp_path / "cases.yml").write_text(json.dumps(cases))
    promtool("test", "rules", tmp_path / "cases.yml")


def test_each_rule_points_at_a_heading_of_the_runbook():
    headings = re.findall(r"^## (.+)", (ROOT / "docs/runbook.md").read_text(), re.M)
    assert {rule["annotations"]["runbook"] for rule in RULES} <= {f"docs/runbook.md#{h}" for h in headings}


def test_the_manual_names_each_rule_that_is_not_one_of_waybills_own_alerts():
    added = {rule["alert"] for rule in RULES if "waybill_alert" not in rule["expr"]}
    assert added == set(re.findall(r"`(Waybill\w+)`", MANUAL.read_text()))


class Monitored:
    """`waybill up`, the blackbox exporter and Prometheus with the example's settings, each on a free port."""

    def __init__(self, folder, running, kafka, sandbox):
        self._folder, self._running = folder, running
        self.client = running.enter_context(httpx.Client(trust_env=False, timeout=30))
        self.intake, self.admin, self.exporter, self.prometheus = (f"{LOOPBACK}:{p}" for p in free_ports(4))
        self._moves = [("127.0.0.1:8080", self.intake), ("127.0.0.1:8081", self.admin)]
        starter(folder, *self._moves, ("http://127.0.0.1:8025", sandbox.url), add=kafka_section(kafka))

    def start(self):
        exporter = program("prometheus-blackbox-exporter", "blackbox_exporter")
        prometheus, waybill = program("prometheus"), (sys.executable, "-m", "waybill")
        self._start(*waybill, "up")
        create = [*waybill, "token", "create", "prometheus", "--role", "auditor"]
        self.token = subprocess.check_output(create, cwd=self._folder, text=True)
        self._configure()
        self._start(exporter, "--config.file=blackbox.yml", f"--web.listen-address={self.exporter}")
        # Debian's build would otherwise use the machine's own store.
        files = ("--config.file=prometheus.yml", "--storage.tsdb.path=series")
        self._start(prometheus, *files, f"--web.listen-address={self.prometheus}")

    def query(self, expression):
        with suppress(httpx.ConnectError):
            reply = self.client.get(f"http://{self.prometheus}/api/v1/query", params={"query": expression})
            assert reply.status_code in (200, 503), f"{expression}: {reply.text}"
            return reply.is_success and reply.json()["data"]["result"]

    def post(self, category):
        form = {"category": category, "message": "Hello."}
        assert self.client.post(f"http://{self.intake}/forms/contact", data=form).status_code == 202

    def _configure(self):
        text = (SHIPPED / "prometheus.yml").read_text()
        for old, new in (*self._moves, ("127.0.0.1:9115", self.exporter)):
            text = text.replace(old, new)
        text = re.sub(r"(scrape_interval|scrape_timeout): \w+", r"\1: 4s", text)
        (self._folder / "prometheus.yml").write_text(text + "global: {evaluation_interval: 500ms}\n")
        (self._folder / "blackbox.yml").write_text("modules: {http_2xx: {prober: http}}\n")
        (self._folder / "waybill-token").write_text(self.token)
        shutil.copy(SHIPPED / "rules.yml", self._folder)

    def _start(self, *command):
        process = self._running.enter_context(subprocess.Popen(command, cwd=self._folder))
        self._running.callback(process.terminate)


@pytest.fixture
def monitored(tmp_path, kafka_settings, sandbox):
    with ExitStack() as running:
        monitored = Monitored(tmp_path, running, kafka_settings, sandbox)
        monitored.start()
        yield monitored


def test_the_example_scrape_settings_are_valid_as_shipped(tmp_path):
    shutil.copytree(SHIPPED, tmp_path, dirs_exist_ok=True)
    (tmp_path / "waybill-token").write_text("token")
    promtool("check", "config", tmp_path / "prometheus.yml")


def test_a_real_failure_fires_its_rule_and_every_query_of_the_dashboard_has_data(monitored, sandbox):
    sandbox.configure(rate=10, refused_addresses=["leasing@example.com"])
    wait_until(lambda: monitored.query('probe_success{job="waybill-intake"} == 1'), interval=0.3)
    monitored.post("repair")
    monitored.post("leasing")
    [alert] = wait_until(lambda: monitored.query('ALERTS{alertname="WaybillDeadLetters"}'), interval=0.3)
    assert (alert["metric"]["subject"], alert["metric"]["alertstate"]) == ("leasing", "firing")

    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        queries.append(f'{series.removesuffix("}")}, {label}!=""}}')
    filled = [query.replace("$instance", monitored.admin).replace("$queue", ".+") for query in queries]

    def without_data():
        filled[:] = [query for query in filled if not monitored.query(query)]
        return filled

    with suppress(AssertionError):  # the next line names the queries
        wait_until(lambda: not without_data(), interval=0.3)
    assert filled == []

    headers = {"Authorization": f"Bearer {monitored.token.strip()}"}
    exposition = monitored.client.get(f"http://{monitored.admin}/metrics", headers=headers).text
    promtool("check", "metrics", given=exposition)
    gauges = re.findall(r"^# TYPE (\w+) gauge$", exposition, re.M)
    assert "waybill_alert" in gauges and gauges == re.findall(r"^# HELP (\w+) \w", exposition, re.M)
