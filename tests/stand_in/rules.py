"""Breaches of CUDA's rules. Each is recorded as well as raised, because a destructor swallows its errors."""

import threading

violations: list[str] = []


class _ThisThread(threading.local):
    capture = None  # the one that this thread began: captures are in CUDA's thread-local mode


this_thread = _ThisThread()


class CudaError(RuntimeError):
    """What CUDA would report, or what would silently give wrong results on a GPU."""


def violation(text: str) -> CudaError:
    """Records a breach, and gives the error to raise for it."""
    violations.append(text)
    return CudaError(f"the stand-in GPU refuses {text}")


def forbid_in_capture(call: str) -> None:
    """Spoils this thread's capture, if it has one, as CUDA does for a call that may synchronise."""
    if this_thread.capture is not None:
        this_thread.capture.spoilt = True
        raise violation(f"{call} during a capture")


def take_violations() -> list[str]:
    """The breaches since the last call."""
    taken = violations.copy()
    violations.clear()
    return taken
