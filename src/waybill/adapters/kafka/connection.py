"""How to reach the cluster, and what its topics are called there."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.errors import BrokerResponseError, SaslAuthenticationFailedError, UnknownTopicOrPartitionError

from waybill.adapters.kafka.internals import DIRECT, connected, sender_asleep
from waybill.adapters.kafka.oauth import TokenProvider
from waybill.adapters.kafka.rights import Right, cause_of, denial_of
from waybill.config.kafka import KafkaSettings
from waybill.embedded.address import find_broker
from waybill.errors import UnavailableError
from waybill.ports import Place, Write
from waybill.schemas.topics import MAX_RECORD_BYTES

_EXTERNAL = "/"  # which no topic's name can hold


def external(name: str) -> str:
    """Stands for a topic that an operator named for other teams to read. It gets no prefix."""
    return _EXTERNAL + name


def is_external(topic: str) -> bool:
    return topic.startswith(_EXTERNAL)


class Connection:
    """Makes clients, with each of kafka-python's unsafe defaults replaced."""

    def __init__(self, settings: KafkaSettings, data_dir: Path) -> None:
        self.settings = settings
        self.embedded = not settings.bootstrap_servers
        self.group = self.name("workers")
        self._data_dir = data_dir
        self._tokens = TokenProvider(settings)

    def name(self, topic: str) -> str:
        return topic.removeprefix(_EXTERNAL) if is_external(topic) else self.settings.topic_prefix + topic

    def partition(self, place: Place) -> Any:
        return TopicPartition(self.name(place.topic), place.shard)

    def explain(self, error: Exception, right: Right) -> UnavailableError:
        """A client's error in words. `right` is the one that the failed call needs."""
        error = cause_of(error)
        if isinstance(error, SaslAuthenticationFailedError):
            return self._refused_login()
        if denial := denial_of(error, right, self.settings.topic_prefix, self.group):
            return denial
        answered = isinstance(error, BrokerResponseError)
        if not self.embedded:
            advice = "Check that the brokers are up, and the address, TLS and password under [kafka]."
        elif answered:
            advice = "It may still be starting. If this lasts, see kafka/broker.log in data_dir."
        else:
            advice = "Check that `waybill up` is running."
        failed = "answered with an error" if answered else "did not answer"
        return UnavailableError(f"Kafka {failed} ({type(error).__name__}). {advice}")

    def _refused_login(self) -> UnavailableError:
        if self.settings.sasl_mechanism != "OAUTHBEARER":
            return UnavailableError(
                "Kafka refused the login. Check username, password and sasl_mechanism under [kafka]."
            )
        self._tokens.forget()
        return UnavailableError(
            "Kafka refused the OAuth token, as expired or not meant for it. Check the clocks of the identity "
            "provider and the brokers, and oauth_scope and oauth_extensions under [kafka]."
        )

    def consumer(self, **options: Any) -> Any:
        return self._made(
            KafkaConsumer,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            allow_auto_create_topics=False,
            metrics_enabled=False,
            **options,
        )

    def producer(self, **options: Any) -> Any:
        return self._made(
            KafkaProducer,
            acks="all",
            enable_idempotence=True,
            allow_auto_create_topics=False,
            max_request_size=MAX_RECORD_BYTES,
            batch_size=512 * 1024,
            metrics_enabled=False,
            **options,
        )

    def send(self, producer: Any, writes: Sequence[Write], seconds: float) -> list[int]:
        """Gives their offsets, once all are acknowledged."""
        try:
            with sender_asleep(producer, {self.name(write.topic) for write in writes}):
                sent = [
                    producer.send(self.name(topic), value, key, partition=shard if shard >= 0 else None)
                    for topic, shard, value, key in writes
                ]
        except ValueError:  # the client's word for a partition that its metadata lacks
            raise UnknownTopicOrPartitionError from None
        producer.flush(seconds)
        return [future.get(seconds).offset for future in sent]  # `flush` raises for none that failed

    def admin(self) -> Any:
        return self._made(KafkaAdminClient, request_timeout_ms=10_000)

    def _made(self, kind: Callable[..., Any], **options: Any) -> Any:
        return connected(kind, self.options() | options)

    def options(self) -> dict[str, Any]:
        reach = self._embedded() if self.embedded else self._cluster()
        return {
            **reach,
            "proxy_url": DIRECT,
            "bootstrap_timeout_ms": 3_000,
            "reconnect_backoff_max_ms": 500,
        }

    def _embedded(self) -> dict[str, Any]:
        address = find_broker(self._data_dir)
        return {
            "bootstrap_servers": address.bootstrap_servers,
            "security_protocol": "SASL_PLAINTEXT",
            **_sasl("PLAIN", address.username, address.password),
        }

    def _cluster(self) -> dict[str, Any]:
        kafka = self.settings
        files = {"ssl_cafile": kafka.ca_file, "ssl_certfile": kafka.cert_file, "ssl_keyfile": kafka.key_file}
        options: dict[str, Any] = {name: str(path) for name, path in files.items() if path}
        protocol = "SSL" if kafka.tls or options else "PLAINTEXT"
        if kafka.username:
            protocol = f"SASL_{protocol}"
            options |= self._login()
        return {"bootstrap_servers": kafka.bootstrap_servers, "security_protocol": protocol, **options}

    def _login(self) -> dict[str, Any]:
        kafka = self.settings
        if kafka.sasl_mechanism != "OAUTHBEARER":
            return _sasl(kafka.sasl_mechanism, kafka.username, kafka.password.get_secret_value())
        self._tokens.token()  # on its own thread, kafka-python would hide why there is none
        return {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": self._tokens}


def _sasl(mechanism: str, username: str, password: str) -> dict[str, str]:
    return {"sasl_mechanism": mechanism, "sasl_plain_username": username, "sasl_plain_password": password}
