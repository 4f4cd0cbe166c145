"""The endpoints. Each is a thin wrapper: the `Gate` does the work, and the `Guard` has let the request in."""
