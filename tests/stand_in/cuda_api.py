"""CUDA's runtime and driver functions, under the names and with the arguments that CuPy's bindings give them."""

import itertools

from stand_in import copies, device, kernels, memory, streams
from stand_in.rules import forbid_in_capture, violation

_VERSION = 13000
_NOT_READY = 600  # cudaErrorNotReady
_MULTIPROCESSORS, _CAPABILITY_MAJOR, _CAPABILITY_MINOR = 16, 75, 76  # of cudaDeviceAttr
_MAX_DYNAMIC_SHARED = 8  # of CUfunction_attribute

_handles = itertools.count(4096, 16)
_objects = {}  # by handle: an event's latest mark, a graph, a module's PTX or a kernel


def new_handle(value=None) -> int:
    _objects[handle := next(_handles)] = value
    return handle


class Runtime:
    """Stands in for `cupy.cuda.runtime`. A function that is not here reaches the real one, which finds no GPU."""

    def getDevice(self):
        return 0

    def getDeviceCount(self):
        return 1

    def setDevice(self, index):
        if index != 0:
            raise violation(f"the device {index}")

    def _ensure_context(self):
        pass

    def driverGetVersion(self):
        return _VERSION

    runtimeGetVersion = driverGetVersion

    def deviceGetAttribute(self, attribute, index):
        major, minor = divmod(device.capability, 10)
        known = {_MULTIPROCESSORS: device.MULTIPROCESSORS, _CAPABILITY_MAJOR: major, _CAPABILITY_MINOR: minor}
        return known.get(attribute, 1024)  # CuPy otherwise asks only for the limits of a block

    def getDeviceProperties(self, index):
        return {"name": device.NAME.encode(), "multiProcessorCount": device.MULTIPROCESSORS}

    def deviceSynchronize(self):
        forbid_in_capture("cudaDeviceSynchronize")
        streams.drain_all()

    # Memory

    def malloc(self, size):
        forbid_in_capture("cudaMalloc")
        return memory.allocate(size, memory.DEVICE)

    def hostAlloc(self, size, flags):
        forbid_in_capture("cudaHostAlloc")
        return memory.allocate(size, memory.PINNED)

    def free(self, address):
        forbid_in_capture("cudaFree")
        streams.free(address)

    def freeHost(self, address):
        forbid_in_capture("cudaFreeHost")
        streams.free(address)

    def pointerGetMemoryType(self, address):
        return memory.kind_of(address)

    def pointerGetAttributes(self, address):
        from cupy_backends.cuda.api.runtime import PointerAttributes

        return PointerAttributes(0, address, address, memory.kind_of(address))

    def memsetAsync(self, address, value, size, stream):
        copies.fill(address, value, size, stream)

    def memset(self, address, value, size):
        copies.fill(address, value, size, 0)

    def memcpy2DAsync(self, target, target_pitch, source, source_pitch, width, height, direction, stream):
        if width and height:
            copies.copy_rows(target, target_pitch, source, source_pitch, width, height, direction, stream)

    def memcpyAsync(self, target, source, size, direction, stream):
        self.memcpy2DAsync(target, size, source, size, size, 1, direction, stream)

    def memcpy(self, target, source, size, direction):
        self.memcpyAsync(target, source, size, direction, 0)
        streams.drain(0)

    # Streams and events

    def streamCreateWithFlags(self, flags, priority=0):
        return new_handle()

    streamCreateWithPriority = streamCreateWithFlags

    def streamDestroy(self, stream):
        pass  # its work still runs, as on a GPU

    def streamSynchronize(self, stream):
        forbid_in_capture("cudaStreamSynchronize")
        streams.drain(stream)

    def streamWaitEvent(self, stream, event):
        if mark := _objects[event]:
            streams.wait(stream, mark)

    def eventCreateWithFlags(self, flags):
        return new_handle()

    def eventDestroy(self, event):
        del _objects[event]

    def eventRecord(self, event, stream):
        _objects[event] = streams.record(stream)

    def eventQuery(self, event):
        forbid_in_capture("cudaEventQuery")
        return _NOT_READY if _objects[event] and not _objects[event].reached else 0

    def eventSynchronize(self, event):
        forbid_in_capture("cudaEventSynchronize")
        if mark := _objects[event]:
            streams.drain(mark.stream, mark)

    # Graphs

    def streamIsCapturing(self, stream):
        return int(streams.is_capturing(stream))

    def streamBeginCapture(self, stream, mode=None):
        streams.begin_capture(stream)

    def streamEndCapture(self, stream):
        return new_handle(streams.end_capture(stream))

    def graphInstantiate(self, graph):
        return new_handle(_objects[graph])

    def graphLaunch(self, executable, stream):
        streams.launch(_objects[executable], stream)

    def graphDestroy(self, graph):
        del _objects[graph]

    def graphExecDestroy(self, executable):
        forbid_in_capture("cudaGraphExecDestroy")
        _objects.pop(executable).destroy()


class Driver:
    """Stands in for `cupy.cuda.driver`."""

    def ctxGetCurrent(self):
        return 1

    def moduleLoadData(self, ptx):
        return new_handle(ptx.decode().rstrip("\0"))

    def moduleUnload(self, module):
        del _objects[module]

    def moduleGetFunction(self, module, name):
        return new_handle(kernels.Kernel(_objects[module], name))

    def funcSetAttribute(self, function, attribute, value):
        if attribute != _MAX_DYNAMIC_SHARED:
            raise NotImplementedError(f"the stand-in GPU lacks the kernel attribute {attribute}")
        _objects[function].allow_dynamic_shared(value)

    def launchKernel(self, function, *arguments):
        grid, block, (dynamic_shared, stream, parameters, _) = arguments[:3], arguments[3:6], arguments[6:]
        _objects[function].launch(grid, block, dynamic_shared, stream, parameters)


runtime, driver = Runtime(), Driver()
