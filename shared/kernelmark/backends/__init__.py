"""The built-in NumPy backend, and the adapter that both torch packages use."""
