"""Every use of kafka-python's private parts. Each works round a fault that has no public remedy.

`tests/contract/test_library_internals.py` fails when the code that they rely on changes.
"""

import socket
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import kafka.future
from kafka.errors import KafkaTimeoutError, SaslAuthenticationFailedError
from kafka.net.compat import KafkaNetClient
from kafka.net.inet import KafkaNetSocket

DIRECT = "direct://"
"""As a `proxy_url`, it gives a client the sockets below."""

_RECEIVE_BYTES = 256 * 1024


class _Socket(socket.socket):
    """Each system call gives up the GIL, and a busy role takes a millisecond to hand it back."""

    def recv(self, size: int, flags: int = 0) -> bytes:
        """kafka-python asks for 4 KiB at a time, until there is no more."""
        return super().recv(max(size, _RECEIVE_BYTES), flags)

    def __repr__(self) -> str:
        """The default makes two system calls, and the selector asks for it at each wait."""
        return f"<socket {self.fileno()}>"


class _Direct(KafkaNetSocket):  # type: ignore[misc]
    SCHEMES = (DIRECT.removesuffix("://"),)

    def socket(self, *kind: Any) -> _Socket:
        return _Socket(*kind)

    async def sock_connect(self, net: Any, sock: _Socket, *address: Any, **deadline: Any) -> Any:
        """kafka-python leaves one that fails open, so a long outage would use up a role's files."""
        try:
            return await super().sock_connect(net, sock, *address, **deadline)
        except BaseException:
            sock.close()
            raise


class _Network:
    """As `kafka_client`, it makes a client's network layer and keeps hold of it."""

    made: Any = None

    def __call__(self, **config: Any) -> Any:
        self.made = KafkaNetClient(**config)
        # The setting never reaches the metadata, so each new topic would cost the default's 100 ms.
        self.made.cluster.config["retry_backoff_ms"] = max(config["retry_backoff_ms"], 10)
        _stop_at_a_refused_login(self.made._manager)
        _read_last_answers(self.made._manager)
        return self.made


def _network_of(client: Any) -> Any:
    return client.config["kafka_client"].made


def connected(kind: Callable[..., Any], options: dict[str, Any]) -> Any:
    """A client that fails to connect leaves its thread and sockets behind, so this closes them."""
    network = _Network()
    try:
        return kind(**options, kafka_client=network)
    except BaseException:
        if network.made:
            network.made.close()
        raise


def _stop_at_a_refused_login(manager: Any) -> None:
    """kafka-python would try again until it timed out, and report only that."""
    connect = manager._connect

    async def noting_refusal(node: Any, connection: Any, **options: Any) -> None:
        await connect(node, connection, **options)
        refusal = connection.init_future.exception
        if isinstance(refusal, SaslAuthenticationFailedError) and not manager.bootstrapped:
            manager._auth_failures[node.node_id] = refusal

    manager._connect = noting_refusal


def _read_last_answers(manager: Any) -> None:
    """kafka-python drops an answer if the broker hangs up straight after it, as it does after a refused login."""
    build = manager._build_transport

    async def keeping_answers(node: Any, **options: Any) -> Any:
        transport = await build(node, **options)
        receive = transport._sock_recv

        def answer_first() -> tuple[bytes, Exception | None]:
            data, error = receive()
            return data, None if data else error  # the next read finds the socket closed

        transport._sock_recv = answer_first
        return transport

    manager._build_transport = keeping_answers


@contextmanager
def sender_asleep(producer: Any, topics: Iterable[str]) -> Iterator[None]:
    """`send` wakes the sender for each new batch. In a transaction, it would then add the first partition
    with a request of its own, which the broker syncs to disk."""
    for topic in topics:
        producer.partitions_for(topic)  # only the sender can fetch them
    producer._sender.wakeup = lambda: None
    try:
        yield
    finally:
        del producer._sender.wakeup


def commit_within(producer: Any, seconds: float) -> None:
    """`commit_transaction` takes no timeout, and never returns while the broker is down."""
    committed = producer._transaction_manager.begin_commit()
    _network_of(producer).wakeup()
    if not committed.wait(seconds * 1_000):
        raise KafkaTimeoutError


def abandon(producer: Any) -> None:
    """`close` alone flushes first, and raises before it closes anything if that times out."""
    producer._sender.force_close()
    producer._sender.join(5)
    producer.close(timeout=0)


def leader_epoch(consumer: Any, partition: Any) -> int | None:
    """A record has only the epoch in which it was written, so it does not show that a broker has restarted."""
    epoch: int | None = _network_of(consumer).cluster.leader_epoch_for_partition(partition)
    return epoch


def heartbeat_failed(consumer: Any) -> bool:
    """kafka-python repeats a denied heartbeat for ever, and raises nothing."""
    return bool(consumer._coordinator.heartbeat.heartbeat_failed)


def poll_group(consumer: Any, timeout_ms: int) -> bool:
    """The group's half of `poll`. If a join that new metadata caused outlasts a poll, kafka-python
    forgets to finish it, and the member is left with no heartbeat and no partitions for good."""
    coordinator = consumer._coordinator
    if coordinator.rejoining:
        coordinator.request_rejoin()
    return bool(coordinator.poll(timeout_ms=timeout_ms))


async def wait_in_listener(consumer: Any, work: Future[None]) -> None:
    """A rebalance listener runs on kafka-python's own loop, which sleeps until it is woken."""
    ended = kafka.future.Future()

    def wake(_: Future[None]) -> None:
        ended.success(None)
        _network_of(consumer).wakeup()

    work.add_done_callback(wake)
    await ended
