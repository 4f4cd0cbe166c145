"""What every other part builds on: errors, results, references, settings and files."""
