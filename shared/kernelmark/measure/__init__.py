"""Parity, sampling and statistics. Nothing here knows a framework."""
