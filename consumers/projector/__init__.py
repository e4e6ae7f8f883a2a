"""Copies events from Kafka into the ClickHouse audit."""
