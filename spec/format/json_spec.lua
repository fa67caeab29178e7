local json = require "statepack.json"
local sp = require "statepack"
local support = require "spec.support.file_support"

local internal, refuses = require("statepack.core").internal, support.refuses

describe("JSON", function()
  local folder
  before_each(function() folder = support.newFolder() end)
  after_each(function() support.removeFolder(folder) end)

  local function file(text) return support.write(folder .. "/config.json", text) end

  it("is read as a table, with nil for null", function()
    local config = sp.readJson(file '{"n": 12, "eps": 1e-05, "x": null, "l": [true, "\\u00e9", {"a": []}]}')
    assert.same({ n = 12, eps = 1e-5, l = { true, "é", { a = {} } } }, config)
    assert.same({ 1, 2 }, sp.readJson(file "[1, 2]"))
  end)

  it("is read as Python writes it", function()
    local config = sp.readJson(file [[{"limit": [0.0, Infinity, -Infinity], "loss": NaN, "a": 1, "a": 2,
      "max": 1000000000000000019884624838656, "min": -9223372036854775809, "text": "\" NaN Infinity"}]])
    assert.is_true(config.loss ~= config.loss)
    config.loss = nil
    local limit = { 0, math.huge, -math.huge }
    assert.same({ limit = limit, a = 2, max = 1e30, min = -2 ^ 63, text = '" NaN Infinity' }, config)
    assert.equal(math.maxinteger or 2 ^ 63, sp.readJson(file "[9223372036854775807]")[1])
  end)

  it("is refused by path and cause", function()
    refuses('none.json": cannot open', sp.readJson, folder .. "/none.json")
    refuses("this is a folder", sp.readJson, folder)
    for _, text in ipairs { "", '{"a": }', '{"a": "\\', "3", "[NaNa]", '{"a": 2\0}', "[true\0]" } do
      refuses('config.json": the file is not valid JSON', sp.readJson, file(text))
    end
    refuses("past the limit of 64 levels", sp.readJson, file(("["):rep(65) .. ("]"):rep(65)))
  end)

  it("tells the library the order of an object's keys", function()
    local value, order = internal.parseJson '{"z": {"b": 1, "a": null}, "list": []}'
    assert.same({ "z", "list" }, order[value])
    assert.same({ "b", "a" }, order[value.z])
    assert.is_nil(order[value.list])
  end)

  it("reads back what was written", function()
    local value = { text = 'a"\\\n\1é', list = { 0.1 + 0.2, -3, 1e300, math.huge, false, { k = {} } } }
    assert.same(value, (internal.parseJson(json.encode(value))))
    assert.equal(
      '{"a": [], "b": [0.1, 1e+300, -Infinity, NaN, "\\u0000NaN"]}',
      json.encode { b = { 0.1, 1e300, -math.huge, 0 / 0, "\0NaN" }, a = {} }
    )
    refuses("not valid UTF-8", json.encode, { "\255" })
    refuses("a table with strings as keys", json.encode, { 1, a = 2 })
    refuses("a table with strings as keys", json.encode, { [2] = 1 })
    value.list[1] = value
    refuses("contains itself", json.encode, value)
  end)

  it("keeps the order, the digits and the empty values of what is not overridden", function()
    local text = '{"z": null, "n": {"n": [1, "}"]} , "a\\"": {}, "eps": 1e-05, "l": [], "x": 1.0\n}'
    for _, number in ipairs { "123456789012345678901234567890", "-Infinity", "NaN", "1E+400", "-0", "0.10" } do
      assert.equal(
        '{\n  "b": ' .. number .. ',\n  "a": 1\n}\n',
        json.override('{"b":' .. number .. "}", { a = 1 })
      )
    end
    assert.equal(
      '{\n  "z": null,\n  "n": 6,\n  "a\\"": {},\n  "eps": 1e-05,\n  "l": [],\n  "x": 1.0,\n  "new": false\n}\n',
      json.override(text, { n = 6, new = false })
    )
    assert.equal('{\n  "a": "b"\n}\n', json.override("{}", { a = "b" }))
  end)

  it("overrides and removes the keys of inner objects", function()
    local changes = { ["t.n"] = 2, ["t.old"] = json.absent, ["u.v"] = json.verbatim "null" }
    assert.equal(
      '{\n  "t": {\n    "z": null,\n    "n": 2\n  },\n  "u.v": null\n}\n',
      json.override('{"t": {"z": null, "n": 1, "old": 0}}', changes)
    )
  end)
end)
