"""The commands of `edgefr-export`."""
