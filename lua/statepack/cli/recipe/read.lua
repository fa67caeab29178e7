--- Reads and checks a mergekit recipe. A recipe of `models` becomes one slice that has every layer.
local chat = require "statepack.model.chat"
local check = require "statepack.check"
local document = require "statepack.cli.recipe.document"
local dtypes = require "statepack.model.dtypes"
local internal = require("statepack.core").internal
local methods = require "statepack.cli.recipe.methods"
local newKeys = require "statepack.cli.recipe.keys"
local parameters = require "statepack.cli.recipe.parameters"

---@class statepack.recipe.Source
---@field model string
---@field parameters statepack.recipe.Parameters
---@field isBase boolean?
---@field first integer? The first layer, from 0.
---@field count integer? How many layers; nil for all.

---@class statepack.recipe.Slice
---@field sources statepack.recipe.Source[] The base comes first, if the method has a use for one.
---@field parameters statepack.recipe.Parameters
---@field place string

--- Where a token's embedding comes from: a model's `token` or `id`, or zeros if there is no `model`.
---@alias statepack.recipe.Token {name: string, model: string?, token: string?, id: integer?, force: boolean}

---@class statepack.recipe.Recipe
---@field method statepack.recipe.Method
---@field methodName string
---@field slices statepack.recipe.Slice[]
---@field parameters statepack.recipe.Parameters
---@field base string?
---@field dtype string?
---@field outDtype string?
---@field keepsMissing boolean
---@field tokenizer {source: string, tokens: statepack.recipe.Token[], multiple: integer}?
---@field chatTemplate string? Jinja text, or "auto".
---@field text string
---@field notes string[]

local KEYS =
  "merge_method base_model models slices modules parameters dtype out_dtype tokenizer tokenizer_source chat_template missing"
local MAX_LAYERS = 10000

local function words(text)
  local list = {}
  for word in text:gmatch "%S+" do
    list[#list + 1] = word
  end
  return list
end

local function namesOf(map)
  local list = {}
  for name in pairs(map) do
    list[#list + 1] = name
  end
  table.sort(list)
  return list
end

local function readMethod(node)
  if methods[node] then return methods[node] end
  local nearest = type(node) == "string" and internal.nearest(node, namesOf(methods))
  if nearest then
    check.fail(
      "merge_method: there is no %s; did you mean %s?",
      check.describe(node),
      check.describe(nearest)
    )
  end
  document.fail("merge_method", "one of " .. table.concat(namesOf(methods), ", "), node)
end

local function readDtype(node, place)
  if node == nil then return nil end
  return dtypes.fromTorch(node) or document.fail(place, "float16, bfloat16, float32 or float64", node)
end

local function readInteger(node, place, least, most)
  local number = document.number(node, place)
  if number < least or number > most or number % 1 ~= 0 then
    document.fail(place, ("a whole number from %d to %d"):format(least, most), node)
  end
  return math.floor(number)
end

-- mergekit's own cards spell "PATH@REVISION+ADAPTER" as mappings.
local function readName(keys, node, place)
  if not document.isMapping(node) then return document.text(node, place) end
  local fields = keys:read(node, place, node.path and { "path", "revision" } or { "model", "lora" })
  local name = readName(keys, fields.path or fields.model, place)
  local revision = fields.revision and "@" .. document.text(fields.revision, place .. ".revision")
  return name .. (revision or fields.lora and "+" .. readName(keys, fields.lora, place .. ".lora") or "")
end

local function readSource(keys, node, place, method, ranged)
  local fields = keys:read(node, place, { "model", "parameters", ranged and "layer_range" or nil })
  local source = {
    model = readName(keys, fields.model, place .. ".model"),
    parameters = parameters.read(keys, fields.parameters, place .. ".parameters", method.perModel),
  }
  if ranged then
    local function layer(item, where) return readInteger(item, where, 0, MAX_LAYERS) end
    local range = document.list(fields.layer_range, place .. ".layer_range", layer)
    if #range ~= 2 or range[1] > range[2] then
      check.fail("%s.layer_range: expected [first, end], got [%s]", place, table.concat(range, ", "))
    end
    source.first, source.count = range[1], range[2] - range[1]
  end
  return source
end

-- Checks a slice's sources against each other and the method, and puts the base first.
local function arrange(slice, method, base)
  local sources, place, positions = slice.sources, slice.place, {}
  for i, source in ipairs(sources) do
    if positions[source.model] then
      check.fail("%s: %s is there twice", place, check.describe(source.model))
    end
    if source.count ~= sources[1].count then
      check.fail("%s: the sources have %d and %d layers", place, sources[1].count, source.count)
    end
    positions[source.model] = i
  end
  if not base and method.base and method.base ~= "optional" then
    check.fail "the method needs a base_model"
  end
  if base and method.base then
    if not positions[base] then
      check.fail("%s: the base_model %s is not a source", place, check.describe(base))
    end
    table.insert(sources, 1, table.remove(sources, positions[base]))
    sources[1].isBase = method.base ~= "first"
  end
  local count = #sources - (sources[1].isBase and 1 or 0)
  if count < (method.least or 0) or count > (method.most or count) then
    check.fail(
      "%s: the method takes %s%s, %s a base_model, but got %d",
      place,
      method.most and "" or "at least ",
      (method.most or method.least) == 1 and "one model" or "two models",
      (method.base or "first") == "first" and "counting" or "beside",
      count
    )
  end
  return slice
end

local function readSlices(keys, node, method, base)
  local layers = 0
  return document.list(node, "slices", function(item, place)
    local fields = keys:read(item, place, { "sources", "parameters", "base_model" })
    local function source(inner, where) return readSource(keys, inner, where, method, true) end
    local slice = {
      sources = document.list(fields.sources, place .. ".sources", source),
      parameters = parameters.read(
        keys,
        fields.parameters,
        place .. ".parameters",
        method.perModel,
        method.shared
      ),
      place = place,
    }
    layers = layers + slice.sources[1].count
    if layers > MAX_LAYERS then check.fail("the slices have more layers than the limit of %d", MAX_LAYERS) end
    return arrange(
      slice,
      method,
      fields.base_model and readName(keys, fields.base_model, place .. ".base_model") or base
    )
  end)
end

local function readModels(keys, node, method, base)
  local unlisted = base
  local sources = document.list(node, "models", function(item, place)
    local source = readSource(keys, item, place, method)
    if source.model == base then unlisted = nil end
    return source
  end)
  sources[#sources + 1] = unlisted and { model = base, parameters = {} }
  return { arrange({ sources = sources, parameters = {}, place = "models" }, method, base) }
end

-- The cards that mergekit writes have the models or slices one level down, in the only module of most architectures.
local function readModule(keys, fields)
  if fields.modules == nil then return fields end
  if fields.models or fields.slices then check.fail "the recipe has modules beside models or slices" end
  local modules = table.concat(document.keys(fields.modules, "modules"), ", ")
  if modules ~= "default" then
    check.fail("modules: expected only default, got %s: use models, with filters for the parts", modules)
  end
  return keys:read(fields.modules.default, "modules.default", { "models", "slices", "parameters" })
end

-- A module's cases come before those of the whole recipe.
local function readParameters(keys, fields, module, method)
  local function read(node, place) return parameters.read(keys, node, place, method.perModel, method.shared) end
  local all = read(fields.parameters, "parameters")
  for key, cases in pairs(module ~= fields and read(module.parameters, "modules.default.parameters") or {}) do
    for _, case in ipairs(all[key] or {}) do
      table.insert(cases, case)
    end
    all[key] = cases
  end
  return all
end

local function readToken(keys, name, node)
  local place = "tokenizer.tokens." .. name
  local fields = keys:read(node, place, { "source", "force" })
  local token =
    { name = name, token = name, force = document.boolean(fields.force or "false", place .. ".force") }
  place = place .. ".source"
  if not (document.isMapping(fields.source) and fields.source.kind) then
    token.model = readName(keys, fields.source, place)
    return token
  end
  local source = keys:read(fields.source, place, { "kind", "model", "token", "token_id" })
  if source.kind == "zero" then return token end
  if source.kind ~= "model_token" then document.fail(place .. ".kind", "model_token or zero", source.kind) end
  if source.token and source.token_id then check.fail("%s has both token and token_id", place) end
  token.model = readName(keys, source.model, place .. ".model")
  token.token = source.token and document.text(source.token, place .. ".token") or name
  token.id = source.token_id and readInteger(source.token_id, place .. ".token_id", 0, 16777215)
  return token
end

local function readTokenizer(keys, node, sourceNode)
  if node and sourceNode then check.fail "the recipe has both tokenizer and tokenizer_source" end
  if not (node or sourceNode) then return nil end
  local fields = keys:read(node, "tokenizer", { "source", "tokens", "pad_to_multiple_of" })
  local tokenizer = {
    source = readName(
      keys,
      sourceNode or fields.source or "union",
      node and "tokenizer.source" or "tokenizer_source"
    ):gsub("^model:", ""), -- as older recipes have it
    multiple = readInteger(fields.pad_to_multiple_of or "1", "tokenizer.pad_to_multiple_of", 1, 65536),
    tokens = {},
  }
  for i, name in ipairs(document.keys(fields.tokens, "tokenizer.tokens")) do
    tokenizer.tokens[i] = readToken(keys, name, fields.tokens[name])
  end
  return tokenizer
end

local function readChatTemplate(node)
  if node == nil or node == "auto" or type(node) == "string" and node:find "{[{%%]" then return node end
  local choices = "auto, Jinja text, or one of " .. table.concat(namesOf(chat.named), ", ")
  return chat.named[node] or document.fail("chat_template", choices, node)
end

---@param path string Or "-" for the standard input.
---@return statepack.recipe.Recipe
return function(path)
  local root, text, anchored = document.read(path)
  -- An unknown method is the likelier cause of any unknown keys.
  if document.isMapping(root) and root.merge_method then readMethod(root.merge_method) end
  local keys = newKeys(anchored)
  local fields = keys:read(root, "the recipe", words(KEYS))
  local method = readMethod(fields.merge_method)
  local base = fields.base_model and readName(keys, fields.base_model, "base_model")
  local module = readModule(keys, fields)
  if (module.models == nil) == (module.slices == nil) then
    check.fail "the recipe needs either models or slices"
  end
  if fields.missing and fields.missing ~= "keep" then document.fail("missing", "keep", fields.missing) end
  return {
    method = method,
    methodName = fields.merge_method,
    slices = (module.slices and readSlices or readModels)(keys, module.slices or module.models, method, base),
    parameters = readParameters(keys, fields, module, method),
    base = base,
    dtype = readDtype(fields.dtype, "dtype"),
    outDtype = readDtype(fields.out_dtype, "out_dtype"),
    keepsMissing = fields.missing ~= nil,
    tokenizer = readTokenizer(keys, fields.tokenizer, fields.tokenizer_source),
    chatTemplate = readChatTemplate(fields.chat_template),
    text = text,
    notes = keys.notes,
  }
end
