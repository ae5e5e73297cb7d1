"""The supervisor, and the worker process that owns the device."""
