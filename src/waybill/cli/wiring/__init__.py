"""Each role, put together from its adapters and stages."""
