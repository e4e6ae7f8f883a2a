"""From `requests` to the provider, and from `events` to ClickHouse."""
