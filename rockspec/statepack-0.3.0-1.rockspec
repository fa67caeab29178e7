rockspec_format = "3.0"
package = "statepack"
version = "0.3.0-1"

-- The archive that `make rock` packs. `make rockspec URL=...` writes a copy that names a git repository.
source = { url = "file://statepack-0.3.0.tar.gz" }

description = {
  summary = "Model state for Lua: load, change and save checkpoints at the speed of memory",
  detailed = [[
    Tensors and named collections of them, with checked shapes. Ordinary Lua functions become fused,
    parallel SIMD kernels. Needs Lua 5.4, Lua 5.5 or LuaJIT.
  ]],
  license = "MIT",
  labels = { "tensor", "machine-learning", "safetensors" },
}

-- LuaJIT presents itself as 5.1.
dependencies = { "lua >= 5.1, < 5.6" }

build = {
  -- The builtin backend can neither find OpenMP nor compile a file once for each instruction set.
  type = "make",
  variables = {
    BUILD = "build/luarocks",
    CFLAGS = "$(CFLAGS)",
    LUA_CFLAGS = "-I$(LUA_INCDIR)",
  },
  install_target = "rock-install",
  install_variables = {
    PREFIX = "$(PREFIX)",
    LUADIR = "$(LUADIR)",
    LIBDIR = "$(LIBDIR)",
  },
  copy_directories = { "docs", "examples" },
}
