"""One shard's loop: what it reads, where its deliveries wait, and the transaction that it commits."""
