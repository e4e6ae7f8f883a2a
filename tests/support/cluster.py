"""A Kafka cluster on loopback, from the embedded broker's jars, that asks for TLS and a password."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization

from waybill.embedded.claims import LOOPBACK, free_ports
from waybill.embedded.jars import fetch_jars
from waybill.embedded.node import Node, new_cluster_id
from waybill.embedded.properties import Ports, node_properties

READY_TIMEOUT_S = 120


class Cluster:
    """Every node is both broker and controller, so three survive the loss of one. Nodes count from 0."""

    def __init__(self, dir, brokers=3, tls=True, mechanism="SCRAM-SHA-512", guest="", properties=None):
        """`guest` names a second PLAIN user, with the same password, who may do only what ACLs allow."""
        self.guest = guest
        self._properties = properties or {}
        self.dir = Path(dir).absolute()
        self.mechanism = mechanism
        self.security_protocol = "SASL_SSL" if tls else "SASL_PLAINTEXT"
        self.ca_file = self.dir / "ca.pem" if tls else None
        self.username = "waybill"
        self.password = secrets.token_hex(16)
        ports = free_ports(2 * brokers)
        self._quorum = [Ports(*ports[i : i + 2]) for i in range(0, len(ports), 2)]
        self.bootstrap_servers = ",".join(f"{LOOPBACK}:{ports.client}" for ports in self._quorum)
        jars = fetch_jars()
        self._nodes = [
            Node(self.dir / f"node-{i}", jars, ports.client, heap_mb=256)
            for i, ports in enumerate(self._quorum)
        ]

    def __enter__(self):
        self._prepare()
        try:
            for node in self._nodes:
                node.start()
            for node in self._nodes:
                node.wait_ready(READY_TIMEOUT_S)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        # A node that loses its quorum cannot shut down in an orderly way.
        for node in self._nodes:
            node.kill()

    def kill(self, i):
        self._nodes[i].kill()

    def start(self, i, wait=True):
        """A node becomes ready only while most nodes run; until then, pass `wait=False`."""
        self._nodes[i].start()
        if wait:
            self._nodes[i].wait_ready(READY_TIMEOUT_S)

    def pid(self, i):
        return self._nodes[i].pid

    def data(self, i):
        return self.dir / f"node-{i}" / "data"

    def client_options(self):
        """Keyword arguments for any kafka-python client."""
        return {
            "bootstrap_servers": self.bootstrap_servers.split(","),
            "security_protocol": self.security_protocol,
            "ssl_cafile": self.ca_file and str(self.ca_file),
            "sasl_mechanism": self.mechanism,
            "sasl_plain_username": self.username,
            "sasl_plain_password": self.password,
        }

    def _prepare(self):
        self.dir.mkdir(parents=True, exist_ok=True)
        security = self._tls_properties() if self.ca_file else {}
        security |= self._properties
        format_options = []
        if self.guest:
            security |= self._acl_properties()
        if self.mechanism != "PLAIN":
            security |= self._scram_properties()
            format_options = [f"--add-scram={self.mechanism}=[name={self.username},password={self.password}]"]
        for i, node in enumerate(self._nodes):
            node.configure({**node_properties(i, self._quorum, self.username, self.password), **security})
        cluster_id = new_cluster_id()
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda node: node.format(cluster_id, *format_options), self._nodes))

    def _tls_properties(self):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        leaf = authority.issue_cert(LOOPBACK, "localhost")
        # Kafka reads a key only in PKCS #8.
        key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        (self.dir / "node.pem").write_bytes(key + leaf.cert_chain_pems[0].bytes())
        return {
            "listener.security.protocol.map": "CLIENT:SASL_SSL,CONTROLLER:SASL_SSL",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": "../node.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": "../ca.pem",
        }

    def _acl_properties(self):
        users = " ".join(f'user_{name}="{self.password}"' for name in (self.username, self.guest))
        return {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:{self.username}",
            "listener.name.client.plain.sasl.jaas.config": (
                "org.apache.kafka.common.security.plain.PlainLoginModule required "
                f'username="{self.username}" password="{self.password}" {users};'
            ),
        }

    def _scram_properties(self):
        """Controllers stay on PLAIN: SCRAM credentials live in the log that they have yet to agree on."""
        return {
            "listener.name.client.sasl.enabled.mechanisms": self.mechanism,
            "sasl.enabled.mechanisms": f"PLAIN,{self.mechanism}",
            "listener.name.controller.sasl.enabled.mechanisms": "PLAIN",
            "sasl.mechanism.inter.broker.protocol": self.mechanism,
            f"listener.name.client.{self.mechanism.lower()}.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required "
                f'username="{self.username}" password="{self.password}";'
            ),
        }
