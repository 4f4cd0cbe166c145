"""Explanations by frequency band."""
