"""A shard's own stages: what it reads, where its deliveries wait, and the transaction that it puts together."""
