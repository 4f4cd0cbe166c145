"""The one exception family. Every message is a single line that names the cause."""


class EdgefrError(Exception):
    """Base of every error that edgefr raises on purpose."""


class InputError(EdgefrError, ValueError):
    """An image, array, file or option that cannot be used."""


class NoFaceError(InputError):
    """A picture in which no face was found."""


class ModelError(EdgefrError):
    """A model, manifest or pack that is missing, damaged or not calibrated."""


class DeviceError(EdgefrError):
    """A backend that is missing, fails, or gives results that cannot be trusted."""


class CameraError(EdgefrError):
    """A live source that cannot be opened or stops delivering frames."""
