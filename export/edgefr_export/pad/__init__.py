"""Training PAD models."""
