"""Proves a device: what is installed, and whether each backend and kernel agrees with the CPU."""
