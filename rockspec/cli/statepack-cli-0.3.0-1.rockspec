rockspec_format = "3.0"
package = "statepack-cli"
version = "0.3.0-1"

-- The archive that `make rock` packs. `make rockspec URL=...` writes a copy that names a git repository.
source = { url = "file://statepack-0.3.0.tar.gz" }

description = {
  summary = "The statepack command: look into, convert and merge model checkpoints",
  detailed = [[
    Lists, compares and converts safetensors, GGUF, PyTorch and NumPy files, folds LoRA adapters into
    their bases, and runs mergekit's recipes.
  ]],
  license = "MIT",
  labels = { "commandline", "machine-learning", "safetensors" },
}

-- The command uses the library's private modules, so the two versions must be the same.
dependencies = { "lua >= 5.1, < 5.6", "statepack == 0.3.0", "argparse >= 0.7", "lyaml >= 6.2" }

build = {
  type = "make",
  build_pass = false,
  install_target = "rock-install-command",
  install_variables = { LUADIR = "$(LUADIR)", BINDIR = "$(BINDIR)" },
  copy_directories = {},
}
