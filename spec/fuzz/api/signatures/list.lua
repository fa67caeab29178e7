--- The list that each topic adds its calls to.
local signatures = {}

--- `rows` maps a list of kinds to the names of the calls that take it.
local function declare(owners, rows)
  for owner in owners:gmatch("%S+") do
    for kinds, names in pairs(rows) do
      for name in names:gmatch("%S+") do
        signatures[owner .. "." .. name] = owner:find("^sp") and kinds or owner .. " " .. kinds
      end
    end
  end
end

return {
  signatures = signatures,
  declare = declare,
  TOLERANCES = "{atol=fraction,rtol=fraction}",
}
