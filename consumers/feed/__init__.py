"""Publishes each delivery event to a topic that other teams read."""
