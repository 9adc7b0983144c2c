"""Starts each system on loopback, measures it, and reports."""
