"""From scores to a verdict: the `rules`, and the `transaction` that feeds them one traveller's frames."""
