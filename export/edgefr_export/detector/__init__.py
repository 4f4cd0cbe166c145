"""Training a face detector on the faces that another one finds."""
