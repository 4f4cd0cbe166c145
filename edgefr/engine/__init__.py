"""From a frame to its scores. Start at `pipeline`, whose `stages` do the cropping and run the networks."""
