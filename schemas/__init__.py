"""The stored formats: Avro schemas, ClickHouse migrations and topics."""
