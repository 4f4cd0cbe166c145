"""Tells someone who stands in the room from a picture that fills the camera's view."""
