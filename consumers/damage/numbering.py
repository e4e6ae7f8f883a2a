from waybill.shard_state.numbering import DamageError, checksum

__all__ = ["DamageError", "checksum"]
