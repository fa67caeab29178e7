"""Tensors pass between statepack and NumPy or PyTorch without a copy. Python is the host, through ctypes."""

import ctypes
import gc
import weakref
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_void_p

import numpy as np
import pytest
import torch

from support import run_lua
from torch_types import COMPUTING

REGISTRY = -1001000  # LUA_REGISTRYINDEX in Lua 5.4
CAPSULE, USED_CAPSULE = b"dltensor", b"used_dltensor"

TYPES = COMPUTING | {
    "u16": torch.uint16,
    "u32": torch.uint32,
    "u64": torch.uint64,
    "f8_e4m3": torch.float8_e4m3fn,
    "f8_e5m2": torch.float8_e5m2,
}


class Api(ctypes.Structure):
    """The start of StatepackApi. Its order is a promise, which this repeats."""

    _fields_ = [
        ("version", ctypes.c_int32),
        ("error", CFUNCTYPE(c_char_p, c_void_p)),
        *[(name, c_void_p) for name in ("lend", "revoke", "view", "retain", "find", "release")],
        ("push_dlpack", CFUNCTYPE(c_bool, c_void_p, c_void_p)),
        ("to_dlpack", CFUNCTYPE(c_void_p, c_void_p, c_int)),
    ]


def bind(library, name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, library))


new_capsule = bind(ctypes.pythonapi, "PyCapsule_New", ctypes.py_object, c_void_p, c_char_p, c_void_p)
open_capsule = bind(ctypes.pythonapi, "PyCapsule_GetPointer", c_void_p, ctypes.py_object, c_char_p)
rename_capsule = bind(ctypes.pythonapi, "PyCapsule_SetName", c_int, ctypes.py_object, c_char_p)


class Host:
    def __init__(self):
        self.lua = ctypes.CDLL("liblua5.4.so.0", ctypes.RTLD_GLOBAL)
        self.lua.luaL_newstate.restype = self.lua.lua_touserdata.restype = c_void_p
        self.lua.lua_tolstring.restype = c_char_p
        self.state = c_void_p(self.lua.luaL_newstate())
        self.lua.luaL_openlibs(self.state)
        self.run("sp = require 'statepack'")
        self.lua.lua_getfield(self.state, REGISTRY, b"statepack.api")
        self.api = ctypes.cast(self.lua.lua_touserdata(self.state, -1), POINTER(Api)).contents

    def run(self, code):
        failed = self.lua.luaL_loadstring(self.state, code.encode())
        failed = failed or self.lua.lua_pcallk(self.state, 0, -1, 0, None, None)
        assert not failed, self.lua.lua_tolstring(self.state, -1, None)

    def lend(self, name, array):
        capsule = array.__dlpack__()
        assert self.api.push_dlpack(self.state, open_capsule(capsule, CAPSULE)), self.api.error(self.state)
        rename_capsule(capsule, USED_CAPSULE)
        self.lua.lua_setglobal(self.state, name.encode())

    def take(self, expression):
        self.run(f"return {expression}")
        managed = self.api.to_dlpack(self.state, -1)
        assert managed, self.api.error(self.state)
        return torch.from_dlpack(new_capsule(managed, CAPSULE, None))

    def close(self):
        self.lua.lua_close(self.state)


@pytest.fixture
def host():
    if run_lua("io.write(_VERSION)") != "Lua 5.4":
        pytest.skip("this host embeds Lua 5.4")
    return Host()


@pytest.mark.parametrize("name", TYPES)
def test_a_strided_tensor_goes_there_and_back(host, name):
    tensor = torch.arange(6).reshape(2, 3).to(TYPES[name]).t()[1:]
    host.lend("t", tensor)
    host.run(f"assert(t == sp.matrix({{{{1, 4}}, {{2, 5}}}}):to '{name}')")
    back = host.take("t")
    assert (back.dtype, back.shape, back.stride()) == (tensor.dtype, tensor.shape, tensor.stride())
    assert back.data_ptr() == tensor.data_ptr()
    host.close()


def test_numpy_memory_is_written_in_place_and_let_go(host):
    array = np.arange(12, dtype=np.float32).reshape(3, 4)
    alive = weakref.ref(array)
    host.lend("t", array)
    host.run("t:select(2, 4):fill_(-1)")
    assert array[:, 3].tolist() == [-1, -1, -1]
    del array
    gc.collect()
    assert alive() is not None
    host.run("t:free() collectgarbage()")
    assert alive() is None
    host.close()


def test_pytorch_keeps_a_tensor_after_the_state_has_closed(host):
    tensor = host.take("sp.arange(1000000, 'f64')")
    host.close()
    assert torch.equal(tensor, torch.arange(1000000, dtype=torch.float64))
