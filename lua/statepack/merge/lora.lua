--- Folds a low-rank adapter into its base. Every adapter entry finds its place before any value is read.
local check = require "statepack.check"
local driver = require "statepack.merge.driver"
local internal = require("statepack.core").internal
local listing = require "statepack.listing"
local numeric = require "statepack.numeric"
local peft = require "statepack.merge.peft"
local readAdapter = require "statepack.merge.adapter"
local sources = require "statepack.merge.sources"
local sp = require("statepack.core").public
local untie = require "statepack.merge.untie"

local addScaled = sp.kernel(
  function(weight, change, scale) return weight:to(change:dtype()) + change * scale end
)

local function sameShape(a, b) return listing.shape(a) == listing.shape(b) end

-- kohya's scripts write a module's name with underscores for dots, after one of these.
local KOHYA_PREFIXES = { "^lora_unet_", "^lora_te%d*_", "^lora_transformer_", "^lycoris_" }

-- The entries by their names as kohya writes them, and by each ending of those, since a whole pipeline's file has
-- its models below prefixes. An ending that several share leads to false.
local function kohyaIndex(entries)
  local exact, endings = {}, {}
  local function note(index, key, entry) index[key] = index[key] == nil and entry end
  for _, entry in ipairs(entries) do
    local flat = entry.name:gsub("%.", "_")
    note(exact, flat, entry)
    for after in entry.name:gmatch "%.()" do
      note(endings, flat:sub(after), entry)
    end
  end
  return setmetatable(exact, { __index = endings })
end

-- Returns a function from an adapter's name to the base's entry. A base model and the same model under a head
-- differ by one leading name ("transformer."), and either can have been saved.
---@return fun(name: string): any
local function finder(entries)
  local exact, roots, below, kohya = {}, {}, {}, nil
  for _, entry in ipairs(entries) do
    if not entry.name then check.fail("the base's entries have no names") end
    exact[entry.name] = entry
    local root, rest = entry.name:match("^([^.]*)%.(.*)$")
    if root then
      roots[root], below[rest] = true, below[rest] == nil and entry
    end
  end
  return function(name)
    local root, rest = name:match("^([^.]*)%.(.*%..*)$")
    local found = exact[name] or below[name] or (root and not roots[root] and exact[rest])
    if found then return found end
    for _, prefix in ipairs(KOHYA_PREFIXES) do
      if name:find(prefix) then
        kohya = kohya or kohyaIndex(entries)
        found = kohya[name:gsub(prefix, ""):gsub("%.", "_")]
        if found == false then check.fail("%s fits several of the base's entries", check.describe(name)) end
      end
    end
    return found or nil
  end
end

local function failUnused(entry, name)
  check.fail("adapter entry %s is unused: the base has no %s", check.describe(entry), check.describe(name))
end

local function failShape(entry, shape, hint)
  local expected, got = listing.shape(entry.shape), listing.shape(shape)
  check.fail(
    "%s: expected %s, got %s from the adapter%s",
    check.entry(entry.index, entry.name),
    expected,
    got,
    hint or ""
  )
end

-- The shape of B A. A convolution's A has the kernel's dimensions, and its B has ones there.
local function productShape(module)
  local name = check.describe(module.name)
  if not (module.down and module.up) then
    check.fail(
      "adapter entry %s is unused: %s lacks lora_%s",
      check.describe(module.entry),
      name,
      module.down and "B" or "A"
    )
  end
  local shape, up = module.down:shape(), module.up:shape()
  if #shape < 2 or #up < 2 or shape[1] == 0 or up[2] ~= shape[1] or module.up:nElement() ~= up[1] * up[2] then
    check.fail(
      "%s: lora_B %s and lora_A %s make no product",
      name,
      listing.shape(module.up:shape()),
      listing.shape(module.down:shape())
    )
  end
  shape[1] = up[1]
  return shape
end

-- Sets each module's `target` and `transposed`. PEFT corrects fan_in_fan_out for each layer but saves one value,
-- so with its configuration the shape decides wherever it can.
---@param find fun(name: string): any
local function findTargets(modules, find, option)
  local square, contradicted
  for _, module in ipairs(modules) do
    local config, stated = module.config, option
    if stated == nil then stated = config ~= nil and config.settings.fan_in_fan_out == true end
    local shape = productShape(module)
    local target = find(module.name .. ".weight") or failUnused(module.entry, module.name .. ".weight")
    local turned = #shape == 2 and { shape[2], shape[1] } or shape
    local asIs, asTurned = sameShape(shape, target.shape), sameShape(turned, target.shape)
    local transposed = #shape == 2 and (module.embedding or stated)
    if #shape == 2 and config and not module.embedding then
      if asIs ~= asTurned then transposed = asTurned end
      square, contradicted = square or (asIs and asTurned and module), contradicted or transposed ~= stated
    end
    if not (transposed and asTurned or not transposed and asIs) then
      failShape(
        target,
        transposed and turned or shape,
        (asIs or asTurned) and " (is fanInFanOut right?)" or nil
      )
    end
    module.target, module.transposed = target, transposed
  end
  if square and contradicted and option == nil then
    check.fail(
      "cannot tell which way round the square %s is stored: give fanInFanOut",
      check.describe(square.name)
    )
  end
end

---@param module statepack.merge.Module
---@param adapter statepack.merge.Adapter
local function scaleOf(module, adapter, options)
  local config, rank, rslora = module.config, module.down:size(1), options.rslora
  if rslora == nil then rslora = config and config.settings.use_rslora end
  local alpha = options.alpha
    or module.alpha and module.alpha:to("f64"):sum()
    or module.configuredAlpha
    or adapter.alpha
  return numeric.finite("the alpha of " .. check.describe(module.name), alpha, rank)
    / (rslora and math.sqrt(rank) or rank)
end

-- DoRA: each output's weights get a learnt length.
local function rescale(weight, module)
  local outputs = module.transposed and weight:transpose(1, 2) or weight
  local count, shape = outputs:size(1), outputs:shape()
  local lengths = outputs:reshape({ count, module.down:select(1, 1):nElement() }):norm(2)
  for d = 2, #shape do
    shape[d] = 1
  end
  outputs:mul_((module.magnitude:flatten() / lengths):view(shape))
end

local function adapted(weight, module)
  local wide, rank = numeric.wideType(weight), module.down:size(1)
  local up = numeric.as(module.up, wide):reshape({ module.up:size(1), rank })
  local down = numeric.as(module.down, wide):reshape({ rank, module.down:select(1, 1):nElement() })
  local change = module.transposed and down:transpose(1, 2):matmul(up:transpose(1, 2)) or up:matmul(down)
  change = change:view(weight:shape())
  addScaled:into(change, weight, change, module.scale)
  if module.magnitude then rescale(change, module) end
  return numeric.as(change, weight:dtype())
end

-- Notes on an entry what is to become of it. Two names can lead to one entry only by mistake.
local function assign(entry, role, value, source)
  if entry[role] then
    check.fail(
      "adapter entry %s is unused: another changes %s",
      check.describe(source),
      check.describe(entry.name)
    )
  end
  entry[role] = value
end

---@param find fun(name: string): any
local function planModule(module, find)
  local target, outputs = module.target, module.up:size(1)
  if not target.floating then
    check.fail("%s: expected a floating type, got %s", check.entry(target.index, target.name), target.dtype)
  end
  if module.magnitude and module.magnitude:nElement() ~= outputs then
    check.fail(
      "%s: expected %d magnitudes, got %s",
      check.describe(module.name),
      outputs,
      listing.shape(module.magnitude:shape())
    )
  end
  assign(target, "module", module, module.entry)
  if module.bias then
    local bias = find(module.name .. ".bias") or failUnused(module.entry, module.name .. ".bias")
    if not module.bias:isSize(bias.shape) then failShape(bias, module.bias:shape()) end
    assign(bias, "biasOf", module, module.entry)
  end
end

-- Along with an embedding, PEFT saves the output layer that is tied to it, which the base's file leaves out.
local function isTiedCopy(part, whole, find)
  for _, other in ipairs(whole) do
    if other.tensor:nDimension() == 2 and find(other.name) and other.tensor == part.tensor then
      return true
    end
  end
  return false
end

local function planWhole(whole, entries, find, config)
  for _, part in ipairs(whole) do
    local entry, tensor = find(part.name), part.tensor
    if entry then
      if not tensor:isSize(entry.shape) then failShape(entry, tensor:shape()) end
      assign(entry, "replacement", tensor, part.entry)
    elseif peft.savedInFull(config, part.name) then
      entries[#entries + 1] =
        { name = part.name, shape = tensor:shape(), dtype = tensor:dtype(), replacement = tensor }
    elseif not (config and isTiedCopy(part, whole, find)) then
      failUnused(part.entry, part.name)
    end
  end
end

local function mergeEntry(base, entry, index)
  if entry.copyOf then return driver.own(base, base.read(entry.copyOf)) end
  local x = entry.replacement and entry.replacement:to(entry.dtype)
  if entry.module then return adapted(x or base.read(index), entry.module) end
  if entry.biasOf then
    x = x or base.read(index)
    return addScaled(x, entry.biasOf.bias:to(numeric.wideType(x)), entry.biasOf.scale):to(entry.dtype)
  end
  return x or driver.own(base, base.read(index))
end

return function(model, given, options)
  -- In `lora(base, sp.load(path))`, the header comes in place of the options, and may have the alpha.
  local header
  if
    type(options) == "table"
    and (rawget(options, "lora_adapter_metadata") or rawget(options, "ss_network_alpha"))
  then
    header, options = options, nil
  end
  options = driver.options(options, "alpha", "fanInFanOut", "rslora")
  if options.alpha ~= nil then numeric.finite("alpha", options.alpha) end
  numeric.flag("fanInFanOut", options.fanInFanOut)
  numeric.flag("rslora", options.rslora)
  if options.out and internal.fileKind(options.out .. "/adapter_config.json") then
    check.fail(
      "%s holds an adapter, which Transformers would add to the result again: write to another folder",
      check.describe(options.out)
    )
  end
  local adapter = readAdapter(given, header, options.alpha ~= nil)

  return sources.using({ from = 0, to = 0, [0] = model }, function(base)
    local entries, find = base.entries, finder(base.entries)
    findTargets(adapter.modules, find, options.fanInFanOut)
    for _, module in ipairs(adapter.modules) do
      module.scale = scaleOf(module, adapter, options)
      planModule(module, find)
    end
    planWhole(adapter.whole, entries, find, adapter.config)
    if #adapter.modules == 0 then check.fail("the adapter has no lora_A and lora_B entries") end
    options = untie(entries, model, adapter.config, options)
    return driver.produce(base, options, function(index) return mergeEntry(base, entries[index], index) end)
  end)
end
