"""In the supervisor: from a request to its cases and kernels. Nothing here starts a process."""
