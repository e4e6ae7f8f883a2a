"""Makes the hazard model. See docs/hazards.md."""
