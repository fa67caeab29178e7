--- Finds the entry of a base that an adapter's name stands for.
local check = require "statepack.check"
local renames = require "statepack.adapter.renames"

-- kohya's scripts write a module's name with underscores for dots, after one of these.
local KOHYA_PREFIXES = { "^lora_unet_", "^lora_te%d*_", "^lora_transformer_", "^lycoris_" }

-- In each index here, a key that several entries share leads to false.
local function note(index, key, entry) index[key] = (index[key] == nil or index[key] == entry) and entry end

-- The entries by their names as kohya writes them, and by each ending of those, since a whole pipeline's file has
-- its models below prefixes.
local function kohyaIndex(entries)
  local exact, endings = {}, {}
  for _, entry in ipairs(entries) do
    local flat = entry.name:gsub("%.", "_")
    note(exact, flat, entry)
    for after in entry.name:gmatch "%.()" do
      note(endings, flat:sub(after), entry)
    end
  end
  return setmetatable(exact, { __index = endings })
end

-- Releases of Transformers nest the parts of a multimodal model in different ways. This leaves the nesting out.
local function unnested(name)
  local count
  name = "." .. name:gsub("_tower%.vision_model%.", "_tower."):gsub("%.language_model%.", ".model.")
  repeat
    name, count = name:gsub("^%.language_model%.", ".model."):gsub("^%.model%.", ".")
  until count == 0
  return name
end

-- Looks entries up by `rename` of their names. A base model and the same model under a head differ by one leading
-- name ("transformer."), and either can have been saved. The lookup also returns such a name that the base lacks.
local function lookup(entries, rename)
  local exact, roots, below, flat = {}, {}, {}, {}
  for _, entry in ipairs(entries) do
    local name = rename(entry.name)
    note(exact, name, entry)
    note(flat, unnested(name), entry)
    local root, rest = name:match "^([^.]*%.)(.*)$"
    if root then
      roots[root] = true
      note(below, rest, entry)
    end
  end
  return function(name)
    local root, rest = name:match "^([^.]*%.)(.*%..*)$"
    if exact[name] or below[name] then return exact[name] or below[name] end
    if root and not roots[root] and exact[rest] then return exact[rest], root end
    return flat[unnested(name)]
  end
end

--- Returns a function from an adapter's name to the base's entry, and to any leading name that the base lacks.
---@generic T: {name: string}
---@param entries T[]
---@param settings table? The base's config.json.
---@return fun(name: string): T?, string?
return function(entries, settings)
  local spellings = settings and settings.model_type and { renames.of(settings) } or renames.all()
  table.insert(spellings, 1, function(name) return name end)
  local lookups, kohya = {}, nil
  return function(name)
    for _, prefix in ipairs(KOHYA_PREFIXES) do
      if name:find(prefix) then
        kohya = kohya or kohyaIndex(entries)
        local found = kohya[name:gsub(prefix, ""):gsub("%.", "_")]
        if found == false then check.fail("%s fits several of the base's entries", check.describe(name)) end
        if found then return found end
      end
    end
    for i, rename in ipairs(spellings) do
      lookups[i] = lookups[i] or lookup(entries, rename)
      local found, root = lookups[i](name)
      if found then return found, root end
    end
  end
end
