"""Which GPU the stand-in claims to be."""

NAME = "stand-in"
MULTIPROCESSORS = 132
# The most shared memory that a block can ask for, by compute capability: Turing, Orin, H100 and RTX 50.
SHARED_BYTES = {75: 64 * 1024, 87: 163 * 1024, 90: 227 * 1024, 120: 99 * 1024}

capability = 90
