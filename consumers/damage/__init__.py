"""Rebuilding a shard from what is left, once `shard_state.damage` has found that Kafka lost records."""
