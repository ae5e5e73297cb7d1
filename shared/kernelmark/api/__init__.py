"""The functions for a script, a notebook or pytest."""
