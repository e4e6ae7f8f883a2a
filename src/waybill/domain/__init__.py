"""The rules of Waybill, with no I/O, clock or randomness.

Every time is whole milliseconds since 1970 UTC, and 0 means "none".
"""
