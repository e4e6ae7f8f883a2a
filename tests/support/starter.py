"""The settings that `waybill init` writes, for tests to edit."""

from uuid import uuid4

from waybill.config.kafka import KafkaSettings
from waybill.config.load import load_settings
from waybill.producers.pinning import Pinner
from waybill.starter import write_starter
from waybill.templates import load_templates


def starter(folder, *edits, add=""):
    """Writes them with each `(old, new)` applied and `add` appended, and gives the path of waybill.toml."""
    path = folder / "waybill.toml"
    if not path.exists():
        write_starter(folder)
    text = path.read_text(encoding="utf-8")
    for old, new in edits:
        assert old in text
        text = text.replace(old, new, 1)
    path.write_text(f"{text}\n{add}\n", encoding="utf-8")
    return path


def own_topics(broker):
    return KafkaSettings(
        bootstrap_servers=broker.bootstrap_servers,
        username=broker.username,
        password=broker.password,
        topic_prefix=f"t{uuid4().hex[:8]}.",
        partitions=2,
    )


def kafka_section(kafka):
    return (
        f'[kafka]\nbootstrap_servers = "{kafka.bootstrap_servers}"\nusername = "{kafka.username}"\n'
        f'password = "{kafka.password.get_secret_value()}"\ntopic_prefix = "{kafka.topic_prefix}"\n'
        f"partitions = {kafka.partitions}\n"
    )


def pinner_of(path):
    settings = load_settings(path)
    return Pinner(settings, load_templates(settings))
