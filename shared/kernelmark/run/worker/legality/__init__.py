"""When a configuration is legal, as a Python expression that an exported file can hold."""
