--- The command's arguments and its help.
local argparse = require "argparse"
local output = require "statepack.cli.output"
local sp = require "statepack"

local MODELS = [[
A model is a file (safetensors, GGUF, PyTorch, NumPy or ONNX), a folder, or
owner/name in the local Hugging Face cache. Nothing is downloaded.]]

local function examples(...) return "Examples:\n   " .. table.concat({ ... }, "\n   ") end

local function number(text)
  local value = tonumber(text)
  if value and math.abs(value) < math.huge then return value end
  return nil, ("expected a number, got '%s'"):format(text)
end

local function path(text)
  if text ~= "" then return text end
  return nil, "expected a path, got nothing"
end

local function addCommand(parser, name, summary, details, ...)
  local description = details and summary .. "\n\n" .. details or summary
  local command = parser:command(name):summary(summary):description(description):epilog(examples(...))
  -- Of an option that is given twice, argparse would keep the last and say nothing.
  local addOption = command.option
  function command.option(...) return addOption(...):overwrite(false) end
  return command
end

local function addPath(command, target, name, description)
  command:argument(name, description):argname(name):target(target):convert(path)
end

local function addOnly(command)
  command
    :option("--only", "Take only the entries that match this Lua pattern. May be repeated.")
    :count("*")
    :argname "PATTERN"
end

local function addOut(command, description)
  addPath(command, "out", "OUT", description)
  command:option("--max-shard-size", "Write shards of at most this size, such as 5GB."):argname "SIZE"
end

local function addReaders(parser)
  local ls = addCommand(
    parser,
    "ls",
    "List names, stored types, shapes and metadata.",
    "No values are read.",
    "statepack ls openai-community/gpt2",
    "statepack ls model.gguf --only '^blk%.0%.' --json"
  )
  addPath(ls, "model", "MODEL", "The model to list.")
  addOnly(ls)
  ls:flag("--json", "Print JSON.")

  local summary = addCommand(
    parser,
    "summary",
    "Show each entry's statistics and histogram.",
    nil,
    "statepack summary model.safetensors",
    "statepack summary checkpoint.pt --only norm"
  )
  addPath(summary, "model", "MODEL", "The model to summarise.")
  addOnly(summary)
  summary:flag("--json", "Print JSON.")

  local diff = addCommand(
    parser,
    "diff",
    "Compare two models.",
    "Exits with 0 if they are equal, 1 if they differ, and 2 on trouble.\nWithout a tolerance, every bit counts. Names may differ by a prefix.",
    "statepack diff before.pt after.safetensors",
    "statepack diff base/ tuned/ --only mlp",
    "statepack diff a/ b/ --atol 1e-6 --json"
  )
  addPath(diff, "a", "A", "The first model.")
  addPath(diff, "b", "B", "The second model.")
  addOnly(diff)
  diff:option("--atol", "Allow this absolute difference."):argname("X"):convert(number)
  diff:option("--rtol", "Allow this difference relative to B's value."):argname("X"):convert(number)
  diff:flag("--json", "Print JSON.")
end

local FILE_OR_FOLDER = "A file, whose extension chooses the format, or a folder."

local function addWriters(parser)
  local convert = addCommand(
    parser,
    "convert",
    "Change a model's format, types, names or settings.",
    nil,
    "statepack convert model.pt model.safetensors --dtype bf16",
    "statepack convert model-f16.gguf model-q8.gguf --quantize q8_0",
    "statepack convert last.ckpt out.safetensors --only '^state_dict%.' --rename '^state_dict%.' ''"
  )
  addPath(convert, "model", "IN", "The model to read.")
  addOut(convert, FILE_OR_FOLDER)
  convert:option("--dtype", "Cast floating entries, as to f32, f16 or bf16."):argname "TYPE"
  convert:option("--quantize", "Store a GGUF file's matrices as q8_0 or q4_0."):argname "BLOCKS"
  addOnly(convert)
  convert
    :option("--drop", "Leave out the entries that match this one. May be repeated.")
    :count("*")
    :argname "PATTERN"
  convert
    :option("--like", "Take the configuration and tokenizer from this model.")
    :argname("FOLDER")
    :convert(path)
  convert
    :option("--set", "Set a key of config.json, or of a GGUF header. May be repeated.")
    :args(2)
    :count("*")
    :argname { "KEY", "VALUE" }
  convert
    :option("--rename", "Replace a Lua pattern in each name. May be repeated.")
    :args(2)
    :count("*")
    :argname { "FROM", "TO" }

  local average = addCommand(
    parser,
    "average",
    "Average models, such as the checkpoints of one run.",
    "The result has the first one's configuration and tokenizer.",
    "statepack average soup/ run/checkpoint-*",
    "statepack average mean.safetensors epoch8.pt epoch9.pt"
  )
  addOut(average, FILE_OR_FOLDER)
  average
    :argument("MODEL", "The models, which count equally.")
    :argname("MODEL")
    :target("models")
    :args("+")
    :convert(path)

  local lora = addCommand(
    parser,
    "lora",
    "Fold a LoRA adapter into its base.",
    nil,
    "statepack lora HuggingFaceTB/SmolLM2-135M my-adapter/ merged/",
    "statepack lora unet.safetensors style.safetensors styled.safetensors"
  )
  addPath(lora, "base", "BASE", "The model that the adapter was trained on.")
  addPath(lora, "adapter", "ADAPTER", "As PEFT, Diffusers or kohya's scripts save it.")
  addOut(lora, FILE_OR_FOLDER)
  lora:option("--alpha", "Use this alpha, whatever the adapter says."):argname("X"):convert(number)

  local extract = addCommand(
    parser,
    "extract",
    "Make a LoRA adapter of a fine-tune.",
    "Each linear layer's change becomes the nearest of that rank. Whatever else has\nchanged is kept whole.",
    "statepack extract HuggingFaceTB/SmolLM2-135M tuned/ adapter/ --rank 16"
  )
  addPath(extract, "base", "BASE", "The model that was fine-tuned.")
  addPath(extract, "tuned", "TUNED", "The fine-tune.")
  addPath(extract, "out", "OUT", "The folder to write, which PEFT loads, or a safetensors file.")
  extract:option("--rank", "The adapter's rank."):argname("N"):convert(number):count(1)

  local merge = addCommand(
    parser,
    "merge",
    "Run a mergekit recipe.",
    "The methods are linear, slerp, nuslerp, multislerp, karcher, model_stock,\n"
      .. "task_arithmetic, ties, dare_linear, dare_ties, della, della_linear,\n"
      .. "breadcrumbs, breadcrumbs_ties, sce, nearswap, arcee_fusion and passthrough.",
    "statepack merge ties.yml merged/",
    "statepack merge dare.yml merged/ --seed 7 --max-shard-size 5GB"
  )
  addPath(merge, "recipe", "RECIPE", "The recipe, in YAML, or - for the standard input.")
  addOut(merge, "The folder to write the model to.")
  merge
    :option("--seed --random-seed", "Seed the choices of DARE and DELLA.", "0")
    :argname("N")
    :convert(number)
end

local function addRun(parser)
  local run = addCommand(
    parser,
    "run",
    "Run a Lua script, with `sp` ready.",
    nil,
    "statepack run prune.lua model.safetensors 0.5",
    [[statepack run -e 'print(sp.load(...):norm())' model.pt]]
  )
  run
    :argument("SCRIPT", "The script, or - for the standard input.")
    :argname("SCRIPT")
    :target("script")
    :args "?"
  run:argument("ARGS", "What the script gets as `...` and in `arg`."):argname("ARGS"):args "*"
  run:option("-e", "Run this code in place of a script."):argname("CODE"):target "code"
end

return function()
  local parser = argparse("statepack", "Look into, convert and merge model checkpoints.\n\n" .. MODELS)
  parser:command_target("command"):usage "Usage: statepack COMMAND [ARGUMENTS]"
  parser:epilog(
    examples(
      "statepack ls openai-community/gpt2",
      "statepack convert model.pt model.safetensors --dtype bf16",
      "statepack merge ties.yml merged/",
      "statepack diff --help",
      "source <(statepack --completion bash)"
    )
  )
  parser:flag("--version", "Show the version and exit."):action(function()
    output.write("statepack " .. sp.config().version .. "\n")
    os.exit(0)
  end)
  parser:add_complete():add_help_command()
  addReaders(parser)
  addWriters(parser)
  addRun(parser)
  return parser
end
