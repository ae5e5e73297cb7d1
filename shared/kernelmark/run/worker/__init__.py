"""In the worker: hold the device, run the kernels, and check and time them. It needs only NumPy and its framework."""
