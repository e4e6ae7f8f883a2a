"""Reads the feed as another team would, and compares it with the events."""

from collections import Counter, defaultdict
from contextlib import closing, suppress

from kafka import KafkaConsumer, TopicPartition

from tests.support.waiting import wait_until
from waybill.domain.feed import DeliveryEvent, FeedEvent, event_id
from waybill.schemas import codec

TOPIC = "forms.events"


def _committed(cluster, topic):
    with closing(KafkaConsumer(**cluster.client_options(), isolation_level="read_committed")) as consumer:
        partitions = [TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
        consumer.assign(partitions)
        consumer.seek_to_beginning()
        ends, records = consumer.end_offsets(partitions), []
        while any(consumer.position(partition) < end for partition, end in ends.items()):
            records += [record for batch in consumer.poll(200).values() for record in batch]
    return records


def judge_feed(cluster):
    """Gives the number of records, and the breaches by kind."""
    events, feed, fed = Counter(), [], Counter()

    def has_caught_up():
        nonlocal events, feed, fed
        feed = [(r.key, codec.decode(r.value, FeedEvent)) for r in _committed(cluster, TOPIC)]
        fed = Counter(event.event_id for _, event in feed)
        listed = (codec.decode_events(record.value) for record in _committed(cluster, "waybill.events"))
        events = Counter(event_id(e) for some in listed for e in some if isinstance(e, DeliveryEvent))
        return not events - fed

    with suppress(AssertionError):  # what is still missing is a breach below
        wait_until(has_caught_up, 300, interval=3)
    steps = defaultdict(list)
    for _, event in feed:
        steps[event.delivery_id] += [event.seq] if event.seq else []
    return len(feed), {
        "missing from the feed": list(events - fed),
        "in the feed too often": list(fed - events),
        "out of order in the feed": [key for key, own in steps.items() if own != sorted(own)],
        "under the wrong key": [event.event_id for key, event in feed if key != event.delivery_id.encode()],
    }
