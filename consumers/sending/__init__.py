"""Choosing what goes to a provider next, within its limits, and stopping while it fails."""
