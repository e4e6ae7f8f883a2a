"""Drivers that start each system and reach it through its public interface."""
