"""Reading what a shard has stored. Any role may use it, whether or not a worker is running."""
