"""A library's private parts are used in one file, and the code that it relies on has not changed."""

import ast
import inspect
import re
from pathlib import Path
from pkgutil import resolve_name
from zlib import crc32

import pytest

import waybill.adapters.kafka

# When one changes, read it again beside internals.py. Delete the workaround if the fault has been mended.
RELIED_ON = {
    "kafka.net.inet:KafkaNetSocket": 0xE4342F02,
    "kafka.net.compat:KafkaNetClient": 0x5C6E506F,
    "kafka.net.manager:KafkaConnectionManager._connect": 0xE2FF3BAC,
    "kafka.net.manager:KafkaConnectionManager._do_bootstrap": 0xB1201ECC,
    "kafka.net.manager:KafkaConnectionManager._build_transport": 0x07682141,
    "kafka.net.transport:KafkaTCPTransport._read_from_sock": 0xC2BC5100,
    "kafka.net.selector:NetworkSelector._poll_once": 0xEF1F6300,
    "kafka.cluster:ClusterMetadata.leader_epoch_for_partition": 0x429E9F49,
    "kafka:KafkaProducer.commit_transaction": 0x2358FC95,
    "kafka:KafkaProducer.send": 0xEDA521D3,
    "kafka:KafkaProducer.close": 0x1050A10C,
    "kafka.producer.sender:Sender.force_close": 0xA4E43FBB,
    "kafka:KafkaConsumer.__init__": 0xB829F8B0,
    "kafka.coordinator.consumer:ConsumerCoordinator.poll": 0x1602645E,
    "kafka.coordinator.base:BaseCoordinator.join_group_async": 0x7237506C,
    "kafka.coordinator.base:BaseCoordinator._do_heartbeat": 0x60A1B432,
    # adapters/server.py replaces this one.
    "granian.server.embed.asyncio:Server._init_shared_socket": 0x34D2EA40,
}


@pytest.mark.parametrize(("name", "checksum"), RELIED_ON.items())
def test_the_library_s_code_is_as_it_was_when_its_workaround_was_written(name, checksum):
    assert crc32(inspect.getsource(resolve_name(name)).encode()) == checksum


def private_uses(path):
    for node in ast.walk(ast.parse(path.read_text())):
        match node:
            case ast.Attribute(value=ast.Name(id="self" | "transactor")):
                pass
            case ast.Attribute(attr=name) if re.match(r"_[a-z]", name):
                yield name
            case ast.ImportFrom(module=module) if re.match(r"kafka\.(net(?!\.sasl)|protocol|record)", module):
                yield module


def test_no_other_file_reaches_into_the_library():
    files = Path(waybill.adapters.kafka.__file__).parent.glob("*.py")
    assert {path.name for path in files if any(private_uses(path))} == {"internals.py"}
