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
VERSIONED, USED_VERSIONED = b"dltensor_versioned", b"used_dltensor_versioned"

TYPES = COMPUTING | {
    "u16": torch.uint16,
    "u32": torch.uint32,
    "u64": torch.uint64,
    "f8_e4m3": torch.float8_e4m3fn,
    "f8_e5m2": torch.float8_e5m2,
}


class Api(ctypes.Structure):
    """StatepackApi. Its order is a promise, which this repeats."""

    _fields_ = [
        ("version", ctypes.c_int32),
        ("error", CFUNCTYPE(c_char_p, c_void_p)),
        *[(name, c_void_p) for name in ("lend", "revoke", "view", "retain", "find", "release")],
        ("push_dlpack", CFUNCTYPE(c_bool, c_void_p, c_void_p)),
        ("to_dlpack", CFUNCTYPE(c_void_p, c_void_p, c_int)),
        *[(name, c_void_p) for name in ("add_device", "limit_memory", "allow_files", "set_jobs")],
        ("set_auto_collect", c_void_p),
        ("push_dlpack_versioned", CFUNCTYPE(c_bool, c_void_p, c_void_p)),
        ("to_dlpack_versioned", CFUNCTYPE(c_void_p, c_void_p, c_int)),
    ]


def bind(library, name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, library))


new_capsule = bind(ctypes.pythonapi, "PyCapsule_New", ctypes.py_object, c_void_p, c_char_p, c_void_p)
open_capsule = bind(ctypes.pythonapi, "PyCapsule_GetPointer", c_void_p, ctypes.py_object, c_char_p)
rename_capsule = bind(ctypes.pythonapi, "PyCapsule_SetName", c_int, ctypes.py_object, c_char_p)


class Exported:
    """A capsule, as from_dlpack wants it."""

    def __init__(self, capsule):
        self.capsule = capsule

    def __dlpack__(self, **_):
        return self.capsule

    def __dlpack_device__(self):
        return 1, 0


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

    def lend_versioned(self, name, array):
        capsule = array.__dlpack__(max_version=(1, 0))
        pushed = self.api.push_dlpack_versioned(self.state, open_capsule(capsule, VERSIONED))
        assert pushed, self.api.error(self.state)
        rename_capsule(capsule, USED_VERSIONED)
        self.lua.lua_setglobal(self.state, name.encode())

    def take_versioned(self, expression):
        self.run(f"return {expression}")
        managed = self.api.to_dlpack_versioned(self.state, -1)
        assert managed, self.api.error(self.state)
        return Exported(new_capsule(managed, VERSIONED, None))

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


@pytest.mark.parametrize("writeable", [True, False])
def test_dlpack_1_carries_numpy_s_read_only_flag_both_ways(host, writeable):
    array = np.arange(12, dtype=np.float32).reshape(3, 4).T
    array.flags.writeable = writeable
    host.lend_versioned("t", array)
    host.run(f"assert(pcall(t.mul_, t, 1) == {str(writeable).lower()})")
    back = np.from_dlpack(host.take_versioned("t"))
    assert back.flags.writeable == writeable
    assert np.shares_memory(back, array)
    assert np.array_equal(back, array)
    host.close()


def test_pytorch_takes_a_dlpack_1_tensor(host):
    tensor = torch.from_dlpack(host.take_versioned("sp.arange(6, 'bf16'):view(2, 3):transpose(1, 2)"))
    host.close()
    assert torch.equal(tensor, torch.arange(6, dtype=torch.bfloat16).reshape(2, 3).t())
