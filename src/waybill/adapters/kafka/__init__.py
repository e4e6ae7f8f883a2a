"""The log, on kafka-python. Nothing outside this package imports it."""

from waybill.adapters.kafka.log import KafkaLog

__all__ = ["KafkaLog"]
