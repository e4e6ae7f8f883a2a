"""Three brokers (or one) over TLS, four shards, three workers, two intakes, the other roles and three providers."""

import signal
import time
from contextlib import ExitStack, closing
from operator import gt

from kafka import KafkaAdminClient
from kafka.admin import ConfigResource, ConfigResourceType

from tests.chaos import feed
from tests.support.clickhouse_front import Front
from tests.support.cluster import Cluster
from tests.support.sandbox import SandboxServer
from tests.support.site import Site
from tests.support.smtp import SmtpServer
from tests.support.waiting import wait_until
from waybill.cli.wiring.up import answers
from waybill.embedded.claims import free_ports
from waybill.sandbox import Fault

WORKERS = ("worker-1", "worker-2", "worker-3")
INTAKES = ("intake-1", "intake-2")
DEADLINE_S = 5
_TROUBLE = (
    Fault("drop", accept=True, chance=0.03),
    Fault("drop", chance=0.01),
    Fault(status=429, retry_after=1, chance=0.005),
    Fault(status=503, retry_after=2, chance=0.01),
    Fault("delay", seconds=4, chance=0.005),
)


class Rig:
    def __init__(self, folder, seed, brokers):
        self.brokers = brokers
        self._folder, self._seed = folder, seed
        self._resources = ExitStack()
        self.processes = {}

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self.processes.values():
            process.kill()
        self._resources.close()

    def _start(self):
        enter, seed = self._resources.enter_context, self._seed
        self.cluster = cluster = enter(Cluster(self._folder / "cluster", self.brokers))
        self.main = enter(SandboxServer(seed=seed, rate=25, latency=0.02))
        self.resend = enter(SandboxServer(seed=seed + 1, rate=25, latency=0.02, profile="resend"))
        self.smtp = enter(SmtpServer(drop_replies=0.01, drop_early=0.01, seed=seed))
        self.main.script(*_TROUBLE)
        self.resend.script(*_TROUBLE)
        settings = {
            "KAFKA__BOOTSTRAP_SERVERS": cluster.bootstrap_servers,
            "KAFKA__CA_FILE": str(cluster.ca_file),
            "KAFKA__SASL_MECHANISM": cluster.mechanism,
            "KAFKA__USERNAME": cluster.username,
            "KAFKA__PASSWORD": cluster.password,
            "CLICKHOUSE__URL": enter(Front(self._folder / "clickhouse")).url,
            "RETRY__MAX_DELAY": "5s",
            "PROVIDERS__MAIN__TIMEOUT": "3s",
            "QUEUES__MAINTENANCE__FALLBACK": "second",
            "QUEUES__LEASING__PROVIDER": "second",
            "QUEUES__ACCOUNTING__PROVIDER": "relay",
            "INTAKE__PUBLIC_URL": "https://forms.example.com",
            "FEED__TOPIC": feed.TOPIC,
            # Nobody answers. A damaged log ends a deadline with an alert, so there only a failure escalates.
            "QUEUES__EMERGENCY__ACKNOWLEDGE_WITHIN": f"{DEADLINE_S}s" if self.brokers > 1 else "1d",
            "QUEUES__ESCALATION__ACKNOWLEDGE_WITHIN": "1d",
        }
        providers = (
            f'[providers.second]\nkind = "resend"\nurl = "{self.resend.url}"\nsender = "f@example.com"\n'
            f'timeout = "3s"\n[providers.relay]\nkind = "smtp"\nurl = "{self.smtp.url}"\nsender = "f@example.com"\n'
        )
        self.site = enter(Site(self._folder / "site", self.main.url, add=providers, **settings))
        self.data_dir = self.site.folder / ".waybill"
        self.data_dir.mkdir()
        (self._folder / "content").mkdir()
        self._mount_content(self._folder / "content")
        self._listens = dict(zip(INTAKES, (f"127.0.0.1:{port}" for port in free_ports(2)), strict=True))
        self.intakes = [f"http://{listen}" for listen in self._listens.values()]
        for name in ("admin", "projector", *INTAKES, *WORKERS):
            self.start(name)
        wait_until(lambda: all(map(self.site.ready, [self.site.admin, *self.intakes])), 180)

    def start(self, name):
        if name in self._listens:
            self.site.environment["WAYBILL_INTAKE__LISTEN"] = self._listens[name]
        self.processes[name] = self.site.start("run", name.partition("-")[0])

    def restart(self, name, how, down_s):
        self.processes[name].send_signal(how)
        self.processes[name].wait(120)
        time.sleep(down_s)
        self.start(name)

    def kill_admin(self, down_s):
        """It writes the content store and the feed."""
        self.restart("admin", signal.SIGKILL, down_s)
        wait_until(lambda: answers(self.site.admin.removeprefix("http://"), "/healthz"), 180)

    def break_content_store(self):
        """Until the admin role has met the fault, and mail has gone on meanwhile."""

        def progress():
            return self.site.output.count("The content store failed"), len(self.resend.emails)

        self._mount_content(self.site.config)  # which is no folder
        before = progress()
        wait_until(lambda: all(map(gt, progress(), before)), 180, interval=0.5)
        self._mount_content(self._folder / "content")

    def _mount_content(self, target):
        (link := self.data_dir / "link").symlink_to(target)
        link.replace(self.data_dir / "content")

    def freeze(self, name, seconds):
        self.processes[name].send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        self.processes[name].send_signal(signal.SIGCONT)

    def kill_leader(self, shard, down_s, harm):
        """Waits for the replicas first: with two of three away, no write may be acknowledged at all."""

        def leader_with_all_in_sync():
            topics = {topic["name"]: topic["partitions"] for topic in admin.describe_topics()}
            in_sync = all(len(p["isr_nodes"]) == 3 for partitions in topics.values() for p in partitions)
            return in_sync and [
                p["leader_id"] for p in topics["waybill.outbox"] if p["partition_index"] == shard
            ]

        with closing(KafkaAdminClient(**self.cluster.client_options())) as admin:
            (leader,) = wait_until(leader_with_all_in_sync, 180, interval=0.5)
        self.cluster.kill(leader)
        harm(self.cluster.data(leader))
        time.sleep(down_s)
        self.cluster.start(leader)

    def suspend_account(self):
        """Until work has failed over."""
        before = len(self.resend.emails)
        self.main.configure(suspended=True)
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline:
            time.sleep(1)
            if any(email.json["to"] == ["maintenance@example.com"] for email in self.resend.emails[before:]):
                break
        self.main.configure(suspended=False)

    def died_unasked(self):
        return [name for name, process in self.processes.items() if process.poll() is not None]

    def replication(self):
        """Each distinct pair of replicas and `min.insync.replicas` among the topics."""
        with closing(KafkaAdminClient(**self.cluster.client_options())) as admin:
            topics = [topic for topic in admin.describe_topics() if topic["name"].startswith("waybill.")]
            resources = [ConfigResource(ConfigResourceType.TOPIC, topic["name"]) for topic in topics]
            configs = admin.describe_configs(resources, config_filter="all")["topic"]
        return {
            (len(partition["replica_nodes"]), configs[topic["name"]]["min.insync.replicas"]["value"])
            for topic in topics
            for partition in topic["partitions"]
        }
