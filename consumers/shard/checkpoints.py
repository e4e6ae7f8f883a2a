from waybill.shard_state.checkpoints import Saved, last_checkpoint, open_envelopes, require_no_history
from waybill.shard_state.open_work import kept_work, unread_part

__all__ = ["Saved", "kept_work", "last_checkpoint", "open_envelopes", "require_no_history", "unread_part"]
