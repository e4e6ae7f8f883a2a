from waybill.shard_state.damage import damaged_topics

__all__ = ["damaged_topics"]
