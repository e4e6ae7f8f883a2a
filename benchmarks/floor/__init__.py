"""The floor: only the steps that no design could leave out, on Waybill's libraries, broker and audit.

It has no checks, routing rules, repeats, retries, deadlines, links or content store, and it does not keep what it
sent. So a target that the floor misses is out of reach, and the gap to the floor is what all those cost.
"""

TOPIC = "floor"
"""It stands in for `requests`. A record is a list of requests in MessagePack, which is quicker than Avro."""
