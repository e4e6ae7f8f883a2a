"""The one way a run fails."""


class NoFigure(Exception):
    """A run lost, doubled or refused an email, or stalled, so its timings mean nothing."""
