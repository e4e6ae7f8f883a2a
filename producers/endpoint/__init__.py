"""The intake listener: forms, provider webhooks and health checks, as an RSGI application."""
