"""Noticing that Kafka has lost records, and rebuilding a shard from what is left."""
