"""The content store: what visitors wrote, kept outside Kafka so that it can be searched, expired and erased."""
