"""The same job, form to email, as one would write it on each peer."""
