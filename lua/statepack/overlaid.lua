--- A new table with the keys of `base`, and then those of `over`. Either may be nil.
---@param base table?
---@param over table?
---@return any
return function(base, over)
  local result = {}
  for _, layer in ipairs { base or {}, over } do
    for key, value in pairs(layer) do
      result[key] = value
    end
  end
  return result
end
