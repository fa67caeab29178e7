local command = require "spec.support.command"
local internal = require("statepack.core").internal
local sp = require "statepack"
local support = require "spec.support.file_support"

local describeWithRocks = command.available and describe or pending

describeWithRocks("the statepack command #once", function()
  local folder
  local model = sp.State {
    { "fc.weight", sp.arange(64):view { 2, 32 } },
    { "fc.bias", sp.ones({ 2 }, "bf16") },
    { "steps", sp.tensor(7, "i64") },
  }

  local function succeeds(line) return command.succeeds(folder, line) end
  local function fails(line, ...) command.fails(folder, line, ...) end
  local function load(name) return (sp.load(folder .. "/" .. name)) end

  -- `script` gives the line a terminal, and prints what appears on it.
  local function onTerminal(variables, arguments)
    support.write(folder .. "/line", ("TERM=xterm %s %s %s"):format(variables, command.LAUNCH, arguments))
    return succeeds "script -qc 'sh line' /dev/null </dev/null"
  end

  before_each(function()
    folder = support.newFolder()
    model:save(folder .. "/a.safetensors", { metadata = { note = "two\nlines" } })
  end)
  after_each(function() support.removeFolder(folder) end)

  it("does not convert an adapter to a format that has no place for its alpha", function()
    local adapter =
      sp.State { ["fc.lora_down.weight"] = sp.ones { 1, 32 }, ["fc.lora_up.weight"] = sp.ones { 2, 1 } }
    adapter:save(folder .. "/lora.safetensors", { metadata = { ss_network_alpha = 4 } })
    fails("statepack convert lora.safetensors lora.pt", "alpha in its header")
    succeeds "statepack convert lora.safetensors half.safetensors --dtype f16"
    assert.equal(4, (sp.merge.lora(model, folder .. "/half.safetensors") - model):get("fc.weight"):max())
  end)

  it("has help with examples, a version and completions", function()
    for _, name in ipairs { "ls", "summary", "diff", "convert", "average", "lora", "merge", "run" } do
      assert.matches("Examples:\n   statepack " .. name, succeeds("statepack " .. name .. " --help"), 1, true)
    end
    assert.matches("Examples:", succeeds "statepack")
    assert.equal("statepack " .. sp.config().version .. "\n", succeeds "statepack --version")
    assert.matches("max%-shard%-size", succeeds "statepack --completion zsh")
    local complete = 'COMP_WORDS=(statepack convert --qu); COMP_CWORD=2; _statepack; echo "${COMPREPLY[@]}"'
    assert.equal(
      "--quantize\n",
      succeeds("statepack --completion bash >c && bash -c '. ./c; " .. complete .. "'")
    )
  end)

  it("reports any trouble in one line", function()
    fails("statepack lss", "unknown command 'lss'", "'ls'")
    fails("statepack ls", "missing argument", "statepack ls --help")
    fails("statepack ls absent.safetensors", "absent.safetensors")
    fails("statepack ls a.safetensors --only '['", "--only", "malformed")
    fails("statepack diff a.safetensors a.safetensors --atol some", "expected a number")
    fails("statepack convert a.safetensors b.safetensors --dtype f33", "f33")
    fails("statepack ls a.safetensors >/dev/full", "cannot write")
    fails("echo text >t && statepack summary t", '"t"')
  end)

  it("lists entries and metadata", function()
    local lines = {
      "name       type  shape   values",
      "fc.weight  f32   [2,32]      64",
      "fc.bias    bf16  [2]          2",
      "steps      i64   []           1",
      "total: 3 entries, 67 values",
      "",
      "metadata",
      "format  pt",
      "note    two\\nlines\n",
    }
    assert.equal(table.concat(lines, "\n"), succeeds "statepack ls a.safetensors")
    assert.same({
      entries = { { name = "fc.bias", dtype = "bf16", stored = "bf16", shape = { 2 } } },
      metadata = { format = "pt", note = "two\nlines" },
    }, (internal.parseJson(succeeds "statepack ls a.safetensors --only bias --json")))
  end)

  it("keeps names text, on a terminal and in JSON", function()
    local name = 'x\27[2J\r\n"\\\194\155\226\128\174é'
    sp.State({ [name] = sp.ones { 1 } }):save(folder .. "/b.safetensors", { metadata = { [name] = name } })
    for _, line in ipairs { "ls b.safetensors", "summary b.safetensors", "diff a.safetensors b.safetensors" } do
      local output = command.shell(folder, "statepack " .. line)
      assert.matches([[x\x1B[2J\x0D\n\"\\\u009b\u202eé]], output, 1, true)
      assert.is_nil(output:find "[\27\r\155]")
    end
    local text = succeeds "statepack ls b.safetensors --json"
    local parsed = internal.parseJson(text)
    assert.is_nil(text:find "[\27\r\155]")
    assert.same({ name, name }, { parsed.entries[1].name, parsed.metadata[name] })
    local gguf = require "spec.support.gguf"
    support.write(folder .. "/c.gguf", gguf.file({ gguf.pair("\0é", 8, gguf.string "\255\196\128") }, {}))
    assert.matches('{"\\u0000é": "\\udcff\196\128"}', succeeds "statepack ls c.gguf --json", 1, true)
    fails("statepack ls \"$(printf 'a\\377\\033')\"", "a\\xFF\\x1B")
  end)

  it("lists layers in the order of their numbers", function()
    local entries = {}
    for name in ("wte h.0.b h.0.a h.10.b h.10.a h.2.b h.2.a final"):gmatch "%S+" do
      entries[#entries + 1] = { name, sp.ones { 1 } }
    end
    sp.State(entries):save(folder .. "/b.safetensors")
    local names = succeeds "statepack ls b.safetensors | cut -d' ' -f1 | xargs"
    assert.matches("name wte h.0.b h.0.a h.2.b h.2.a h.10.b h.10.a final total", names, 1, true)
  end)

  it("summarises", function()
    assert.equal(model:summary() .. "\n", succeeds "statepack summary a.safetensors")
    local summary = internal.parseJson(succeeds "statepack summary a.safetensors --only ^fc --json")
    assert.same(
      { "fc.weight", 31.5, 66 },
      { summary.entries[1].name, summary.entries[1].mean, summary.total.values }
    )
    assert.near(math.sqrt(64 * 65 / 12), summary.entries[1].std, 1e-6)
  end)

  it("compares, and says how in its status", function()
    model:set("fc.weight", model:get "fc.weight" + 0.5):save(folder .. "/b.safetensors")
    model:set("fc.weight", model:get "fc.weight" / 0):drop("steps"):save(folder .. "/c.safetensors")
    assert.equal("no differences\n", succeeds "statepack diff a.safetensors a.safetensors")
    assert.equal("no differences\n", succeeds "statepack diff a.safetensors b.safetensors --atol 0.5")
    local output, _, status = command.shell(folder, "statepack diff a.safetensors b.safetensors --atol 0.4")
    assert.same(
      { "changed  fc.weight  relative 0.01369, maxAbs 0.5, in 64 values\ntotal: 1 changed\n", 1 },
      { output, status }
    )
    output, _, status = command.shell(folder, "statepack diff a.safetensors c.safetensors --json")
    local diff = internal.parseJson(output)
    assert.same(
      { 1, "steps", "NaN", {} },
      { status, diff.missing[1].name, diff.changed[1].maxAbs, diff.unexpected }
    )
    assert.equal("no differences\n", succeeds "statepack diff a.safetensors c.safetensors --only bias")
    model:rename("^", "bert."):save(folder .. "/d.safetensors")
    output, _, status = command.shell(folder, "statepack diff a.safetensors d.safetensors --json")
    assert.same({ 1, "bert." }, { status, internal.parseJson(output).prefix.second })
    fails("statepack diff a.safetensors absent", "absent")
  end)

  it("converts types, names, formats and shards", function()
    succeeds "statepack convert a.safetensors b.safetensors --dtype float16 --only ^fc --rename ^fc head --rename %. _"
    assert.equal(model:drop("steps"):to("f16"):rename("fc%.", "head_"), load "b.safetensors")
    succeeds "statepack convert a.safetensors shards/ --max-shard-size 256"
    assert.equal(3, #support.list(folder .. "/shards"))
    assert.equal(model, load "shards")
    succeeds "statepack convert a.safetensors b.gguf --quantize q8_0"
    assert.matches("fc.weight  Q8_0  [2,32]", succeeds "statepack ls b.gguf", 1, true)
    fails("statepack convert a.safetensors c.safetensors --only nothing", "matches no entry")
    fails("statepack convert a.safetensors c.safetensors --rename '.+' same", '"same"')
  end)

  it("heeds every flag, or says that it cannot", function()
    succeeds "statepack convert a.safetensors b.safetensors --only ^fc --only steps --drop bias"
    assert.same({ "fc.weight", "steps" }, load("b.safetensors"):names())
    assert.matches("total: 2 entries", succeeds "statepack ls a.safetensors --only bias --only steps")
    for flags, problem in pairs {
      ["--only ^fc --only other"] = '--only "other" matches no entry',
      ["--drop other"] = '--drop "other" matches no entry',
      ["--only ^fc --rename steps n"] = '--rename "steps" matches no entry',
      ["--dtype f16 --dtype bf16"] = "at most 1 time",
      ["--dtype i8"] = "a floating type",
      ["--set a 1"] = "--set is for a model's folder",
    } do
      fails("statepack convert a.safetensors c.safetensors " .. flags, problem)
    end
  end)

  it("takes another model's files, and sets keys", function()
    model:save(folder .. "/base/", { config = { dtype = "float32", text_config = { a = 1 } } })
    model:rename("^", "module."):save(folder .. "/b.pt")
    fails("statepack convert b.pt out --like base", "other names", "--rename")
    succeeds "statepack convert b.pt out --like base --rename ^module. '' --set text_config.a null --set b gelu --set c [2]"
    assert.same(
      { dtype = "float32", text_config = {}, b = "gelu", c = { 2 } },
      sp.readJson(folder .. "/out/config.json")
    )
    fails("statepack convert base out --set txt_config.a 1", "no object")
  end)

  it("has config.json follow the layers that are dropped or moved", function()
    local entries = {}
    for _, name in ipairs { "encoder.block.0", "encoder.block.1", "decoder.block.0", "decoder.block.1" } do
      entries[name .. ".fc.weight"] = sp.ones { 1, 1 }
    end
    sp.State(entries):save(folder .. "/t5/", { config = { num_layers = 2 } })
    for pattern, counts in pairs { ["block.1"] = { 1, 1 }, ["^enc.*1"] = { 1, 2 }, ["^dec.*1"] = { 2, 1 } } do
      succeeds(("statepack convert t5 out --drop '%s'"):format(pattern))
      local config = sp.readJson(folder .. "/out/config.json")
      assert.same(counts, { config.num_layers, config.num_decoder_layers })
    end
    local gemma = { model_type = "gemma2", num_hidden_layers = 2 }
    sp.State(entries)
      :filter("^enc")
      :rename("encoder.block", "layers")
      :save(folder .. "/gemma/", { config = gemma })
    succeeds "statepack convert gemma out --drop layers.0 --rename layers.1 layers.0"
    assert.same({ "full_attention" }, sp.readJson(folder .. "/out/config.json").layer_types)
  end)

  it("casts no weight to an infinity, nor one without its scale", function()
    local large = sp.State { big = sp.tensor { 1, -7e4 }, edge = sp.tensor { 65519, -math.huge, 0 / 0 } }
    large:save(folder .. "/large/")
    succeeds "statepack convert large b.safetensors --dtype f16"
    assert.same(
      { "f32", "f16" },
      { load("b.safetensors"):get("big"):dtype(), load("b.safetensors"):get("edge"):dtype() }
    )
    support.write(folder .. "/large/config.json", "{}")
    fails("statepack convert large out --dtype f16", '"big" has values that are too large for f16')
    support.write(folder .. "/large/config.json", '{"text_config": {"quantization_config": {"bits": 4}}}')
    fails("statepack convert large out --dtype f32", "quantized")
    fails("statepack convert large/model.safetensors out --dtype f32", "quantized")
  end)

  it("converts and averages every part of a model, or none", function()
    for name, scale in pairs { one = 1, three = 3 } do
      local root, part = folder .. "/" .. name, sp.State { w = sp.full({ 2 }, scale) }
      part:save(root .. "/", { config = {} })
      part:save(root .. "/2_Dense/")
      part:save(root .. "/projector.pt")
      support.write(root .. "/config.json", "{}")
      support.write(root .. "/README.md", "The best model")
      sp.State({ sp.ones { 2 } }):save(root .. "/voice.npy")
    end
    succeeds "statepack convert one half --dtype f16 && statepack average mean one three"
    for _, part in ipairs { "", "/2_Dense", "/projector.pt" } do
      assert.equal(sp.State { w = sp.ones({ 2 }, "f16") }, load("half" .. part))
      assert.equal(sp.State { w = sp.full({ 2 }, 2) }, load("mean" .. part))
    end
    assert.equal(load "one/voice.npy", load "half/voice.npy")
    assert.equal(load "one/voice.npy", load "mean/voice.npy")
    assert.matches('models: ["one", "three"]', support.read(folder .. "/mean/README.md"), 1, true)
    assert.matches("2_Dense/w +f16", succeeds "statepack ls half")
    assert.matches("changed +projector.pt/w", (command.shell(folder, "statepack diff one mean")))
    fails("statepack average b.safetensors one three", "other weights")
    fails("statepack convert one b.safetensors", "other weights")
    sp.State({ w = sp.full({ 2 }, 1e9) }):save(folder .. "/three/2_Dense/", { config = { a = 1 } })
    fails("statepack convert three half --dtype f16", "too large")
    assert.equal(sp.State { w = sp.ones({ 2 }, "f16") }, load "half")
  end)

  it("finds a model in the hub's cache, and gives a folder for a folder", function()
    local snapshot = "hub/models--me--tiny/snapshots/abc"
    succeeds(
      ("mkdir -p %s hub/models--me--tiny/refs && cp a.safetensors %s/model.safetensors"):format(
        snapshot,
        snapshot
      )
    )
    support.write(folder .. "/hub/models--me--tiny/refs/main", "abc")
    support.write(folder .. "/" .. snapshot .. "/config.json", '{"torch_dtype": "float32", "rope": null}')
    support.write(folder .. "/" .. snapshot .. "/vocab.txt", "a")
    succeeds "statepack diff me/tiny me/tiny@abc && statepack convert me/tiny tiny-1.5 --dtype bf16"
    assert.same({ "config.json", "model.safetensors", "vocab.txt" }, support.list(folder .. "/tiny-1.5"))
    assert.same({ torch_dtype = "bfloat16" }, sp.readJson(folder .. "/tiny-1.5/config.json"))
    succeeds [[statepack run -e 'sp.load("me/tiny"):save("copy/", { like = "me/tiny" })']]
    assert.same({ "config.json", "model.safetensors", "vocab.txt" }, support.list(folder .. "/copy"))
    fails([[statepack run -e 'local _ = sp.load "me/other"']], "(command line):1: load:", "hf download")
    fails("statepack ls me/other", "Hugging Face cache", "hf download me/other")
  end)

  it("folds in an adapter", function()
    local adapter =
      sp.State { ["fc.lora_A.weight"] = sp.ones { 1, 32 }, ["fc.lora_B.weight"] = sp.ones { 2, 1 } }
    adapter:push(sp.scalar(3), "fc.alpha"):save(folder .. "/lora.safetensors")
    succeeds "statepack lora a.safetensors lora.safetensors b.safetensors"
    assert.equal(model:set("fc.weight", model:get "fc.weight" + 3), load "b.safetensors")
  end)

  it("runs scripts, which get their own arguments", function()
    support.write(folder .. "/s.lua", "print(#sp.load(arg[1]), arg[0], select(2, ...))")
    assert.equal("3\ts.lua\t--help\t-e\n", succeeds "statepack run s.lua a.safetensors --help -e")
    assert.equal("2\t-x\n", succeeds "statepack run -e 'print(#sp.ones { 2 }, ...)' -x")
    assert.equal("1\n", succeeds "echo 'print(...)' | statepack run - 1")
    assert.equal(5, select(3, command.shell(folder, "statepack run -e 'os.exit(5)'")))
    fails("statepack run -e 'sp.ones { 2 }:view { 3 }'", "(command line):1: view")
    fails("statepack run", "missing a script")
  end)

  it("has colour and a progress bar on a terminal only, and heeds NO_COLOR", function()
    assert.matches("\27[1mname", onTerminal("", "ls a.safetensors"), 1, true)
    assert.is_nil(onTerminal("NO_COLOR=1", "ls a.safetensors"):find "\27")
    assert.matches("100%", onTerminal("", "convert a.safetensors b.safetensors"), 1, true)
    assert.equal("", succeeds "statepack convert a.safetensors b.safetensors")
  end)

  it("stops at Ctrl-C inside a long call", function()
    support.write(
      folder .. "/endless.lua",
      [[local endless = require("statepack").ones({ 2 }):expand { 2 ^ 35, 2 }
      KILLER = io.popen "sleep 0.2; kill -INT $PPID"
      endless:std()]]
    )
    local _, errors, status = command.shell(folder, "statepack run endless.lua")
    assert.same({ "statepack: interrupted\n", 130 }, { errors, status })
  end)

  it("leaves the output as it was when it is interrupted", function()
    -- The second entry's write is preceded by a real SIGINT, from a child to the command.
    support.write(
      folder .. "/interrupt.lua",
      [[local internal, count = require("statepack.core").internal, 0
      local writeEntry = internal.writeEntry
      function internal.writeEntry(...)
        count = count + 1
        if count == 2 then io.popen("kill -INT $PPID"):close() end
        for _ = 1, 1000 do io.stdout:flush() end
        return writeEntry(...)
      end]]
    )
    succeeds "statepack convert a.safetensors old/ --dtype f16"
    for _, out in ipairs { "old/", "new/" } do
      local _, errors, status =
        command.shell(folder, "LUA_INIT=@interrupt.lua statepack convert a.safetensors " .. out)
      assert.same({ "statepack: interrupted\n", 130 }, { errors, status })
    end
    assert.same({ "a.safetensors", "interrupt.lua", "old" }, support.list(folder))
    assert.same({ "model.safetensors" }, support.list(folder .. "/old"))
    assert.equal("f16", load("old"):get("fc.weight"):dtype())
  end)
end)
