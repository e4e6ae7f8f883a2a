"""Everything that puts a submission or a webhook into Kafka."""
