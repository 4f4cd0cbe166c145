"""The one exception family. Every message is a single line that names the cause."""

from edgefr.core.addresses import scrubbed


class EdgefrError(Exception):
    """Base of every error that edgefr raises on purpose."""

    def __init__(self, message: str = "") -> None:
        super().__init__(scrubbed(message[:4000]))  # an address, or a whole file, may stand where a name belongs


class InputError(EdgefrError, ValueError):
    """An image, array, file or option that cannot be used."""


class NoFaceError(InputError):
    """A picture in which no face was found."""


class PoorPictureError(InputError):
    """A picture whose face the models cannot judge. `problems` names each cause, such as "blurred"."""

    def __init__(self, message: str = "", problems: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.problems = problems


class ModelError(EdgefrError):
    """A model, manifest or pack that is missing, damaged or not calibrated."""


class MissingModelError(ModelError):
    """A model's file that is not on this machine, and cannot be downloaded."""


class LogError(EdgefrError):
    """An audit log that cannot be opened, written or read."""


class DeviceError(EdgefrError):
    """A backend that is missing, fails, or gives results that cannot be trusted."""


class CameraError(EdgefrError):
    """A live source that cannot be opened or stops delivering frames."""


class GalleryError(EdgefrError):
    """A gallery that cannot be opened, written or read, or that was altered."""


class DecryptionError(InputError):
    """Encrypted data with no key or the wrong one, or that was altered."""
