"""Makes the real CuPy call `cuda_api` in place of CUDA.

CuPy's Cython modules take each other's C functions from the table `__pyx_capi__` when they are imported. So this
imports the two lowest modules alone, and replaces their entries with small C functions that call back into Python.
"""

import atexit
import ctypes
import importlib
import os
import re
import sys
import sysconfig

import numpy as np

from stand_in import cuda_api
from stand_in.compiler import CACHE, shared_library

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCapsule_New", ctypes.pythonapi))

_TRAMPOLINE = """
PyObject* python_{name};
{result} call_{name}({parameters}) {{
    if (exiting) return {nothing};
    PyObject* result = PyObject_CallFunction(python_{name}, "({formats})"{arguments});
    {ending}
}}"""
_INTEGER_ENDING = "long long value = result ? PyLong_AsLongLong(result) : {error}; Py_XDECREF(result); return value;"


def _trampoline(name: str, signature: str) -> str:
    """A C function with Cython's `signature`, such as `int (int, intptr_t)`, that calls `python_<name>`."""
    result, listed = re.fullmatch(r"(.*?) ?\((.*)\)", signature).groups()
    # What Cython adds comes last, and is left unread: its dispatch flag, and the struct of optional arguments.
    kinds = [kind for kind in listed.split(", ") if kind != "void" and "__pyx" not in kind]
    error = 0 if result == "intptr_t" else -1  # the value at which Cython looks for an exception
    return _TRAMPOLINE.format(
        name=name,
        result="PyObject*" if "*" in result else result,
        nothing="Py_NewRef(Py_None)" if "*" in result else 0,
        parameters=", ".join(f"{kind} a{index}" for index, kind in enumerate(kinds)),
        formats="".join("O" if "*" in kind else "L" for kind in kinds),
        arguments="".join(f", {'' if '*' in kind else '(long long)'}a{index}" for index, kind in enumerate(kinds)),
        ending="return result;" if "*" in result else _INTEGER_ENDING.format(error=error),
    )


def _redirect(module_name: str, replacement: object) -> None:
    module = importlib.import_module(module_name)
    table = module.__pyx_capi__
    signatures = {name: _capsule_name(table[name]) for name in vars(type(replacement)) if name in table}
    functions = "".join(_trampoline(name, ctypes.string_at(text).decode()) for name, text in signatures.items())
    code = f'#include <Python.h>\nextern "C" {{\nbool exiting;{functions}\n}}'
    library = ctypes.PyDLL(shared_library(code, f"-I{sysconfig.get_paths()['include']}"))
    # CuPy's last destructors run when Python has already torn the stand-in down.
    atexit.register(setattr, ctypes.c_bool.in_dll(library, "exiting"), "value", True)
    for name, signature in signatures.items():
        function = getattr(replacement, name)
        setattr(module, name, function)  # for callers in Python; it also keeps the function alive
        ctypes.py_object.in_dll(library, f"python_{name}").value = function
        table[name] = _new_capsule(ctypes.cast(library[f"call_{name}"], ctypes.c_void_p), signature, None)


def _replace_cufft() -> None:
    import cupy

    def on_the_host(transform):
        return lambda array, *shape: cupy.asarray(np.ascontiguousarray(transform(array.get(), *shape)))

    cupy.fft.rfft2, cupy.fft.irfft2 = on_the_host(np.fft.rfft2), on_the_host(np.fft.irfft2)


def install() -> None:
    if "cupy" in sys.modules:
        raise RuntimeError("the stand-in GPU has to be installed before CuPy is imported")
    # PTX in place of machine code, and CuPy's own reductions in place of CUB's.
    os.environ.update(CUPY_COMPILE_WITH_PTX="1", CUPY_ACCELERATORS="", CUPY_CACHE_DIR=str(CACHE / "cupy"))
    # An empty library under the driver's name, for programs that look for a driver before they import CuPy.
    ctypes.CDLL(shared_library("", "-Wl,-soname,libcuda.so.1"))
    _redirect("cupy_backends.cuda.api.runtime", cuda_api.runtime)
    _redirect("cupy_backends.cuda.api.driver", cuda_api.driver)
    _replace_cufft()
