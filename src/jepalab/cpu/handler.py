"""The convolution kernels behind XLA's foreign function interface: no Python runs in a step.

The offsets are those of the structs in XLA's `c_api.h`, a stable interface, in 8-byte fields.
"""

from typing import Any

import numpy as np
from numba.np.numpy_support import carray

from jepalab.cpu import winograd
from jepalab.cpu.compiling import inlined
from jepalab.cpu.convolution import Shape, convolve, kernel_gradient, unpool
from jepalab.cpu.lanes import pointer

CONVOLVE, KERNEL_GRADIENT, UNPOOL = range(3)

_EXTENSION, _ARGUMENTS, _RESULTS = 1, 9, 14  # in XLA_FFI_CallFrame
_DATA = 3  # in XLA_FFI_Buffer
_METADATA, _ASKS_METADATA = 3, 1  # in XLA_FFI_Metadata_Extension; and its type
_VERSION_SIZE = 24  # of XLA_FFI_Api_Version
_ANY_LENGTH = 2**40  # the kernels know the arrays' lengths from their `Shape`


@inlined
def _field(address: int, index: int) -> int:
    return int(pointer(address, np.intp)[index])


@inlined
def _array(frame: int, among: int, index: int, kind: Any) -> Any:
    buffer = _field(_field(frame, among), index)
    return carray(pointer(_field(buffer, _DATA), kind), _ANY_LENGTH)


def handler(major: int, minor: int) -> Any:
    """For this version of the interface.

    It takes a `Shape` and the number of a kernel as int64, and then that kernel's inputs.
    """

    def handle(frame: int) -> int:
        extension = _field(frame, _EXTENSION)
        if extension and pointer(extension, np.int32)[2] == _ASKS_METADATA:
            metadata = _field(extension, _METADATA)
            wide, narrow = pointer(metadata, np.intp), pointer(metadata, np.int32)
            wide[1], wide[2], narrow[6], narrow[7], narrow[8] = _VERSION_SIZE, 0, major, minor, 0
            return 0
        n = _array(frame, _ARGUMENTS, 0, np.int64)
        shape = Shape(
            n[0], n[1], n[2], n[3], n[4], n[5], n[6], n[7],
            n[8], n[9], n[10], n[11], n[12], n[13], n[14], n[15],
        )  # fmt: skip
        x, other = _array(frame, _ARGUMENTS, 1, np.uint32), _array(frame, _ARGUMENTS, 2, np.uint32)
        result = _array(frame, _RESULTS, 0, np.float32)
        if n[16] == CONVOLVE:
            bias, signs = (
                _array(frame, _ARGUMENTS, 3, np.float32),
                _array(frame, _RESULTS, 1, np.int8),
            )
            if winograd.applies(shape):
                winograd.convolve(shape, x, other, bias, result, signs)
            else:
                convolve(shape, x, other, bias, result, signs)
        elif n[16] == KERNEL_GRADIENT and winograd.applies(shape):
            winograd.kernel_gradient(shape, x, other, _array(frame, _RESULTS, 0, np.uint32))
        elif n[16] == KERNEL_GRADIENT:
            kernel_gradient(shape, x, other, _array(frame, _RESULTS, 0, np.uint32))
        else:
            given, signs = (
                _array(frame, _ARGUMENTS, 1, np.float32),
                _array(frame, _ARGUMENTS, 2, np.int8),
            )
            unpool(shape, given, signs, result, _array(frame, _RESULTS, 1, np.float32))
        return 0

    return handle
