"""Telling from a visitor's words whether a home or a person is in danger."""
