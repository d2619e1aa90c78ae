"""Device memory that is the host's."""

import ctypes
from types import SimpleNamespace

cudaMemcpyKind = SimpleNamespace(cudaMemcpyHostToDevice=1, cudaMemcpyDeviceToHost=2)
_blocks = {}


def cudaGetDeviceProperties(index):
    return 0, SimpleNamespace(name=b"Fake\0")


def cudaMalloc(size):
    block = ctypes.create_string_buffer(size)
    _blocks[ctypes.addressof(block)] = block
    return 0, ctypes.addressof(block)


def cudaMemcpy(target, source, size, kind):
    assert (target if kind == 1 else source) in _blocks
    ctypes.memmove(target, source, size)
    return (0,)


def cudaFree(address):
    del _blocks[address]
    return (0,)
