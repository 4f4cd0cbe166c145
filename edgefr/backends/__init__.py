"""One Runner protocol, and the engines behind it."""
