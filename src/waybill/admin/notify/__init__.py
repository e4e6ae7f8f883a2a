"""The ways in which someone hears of an alert. None goes through Kafka."""
