"""Looking after an installation: checking it, rehearsing it, backing it up and moving it."""
