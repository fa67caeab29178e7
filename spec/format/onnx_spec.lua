local sp = require "statepack"
local support = require "spec.support.file_support"

local field, refuses = require("spec.support.onnx").field, support.refuses

local function model(graph) return field(1, 8) .. field(7, graph) end

--- A graph's initializer "w" of two elements.
local function initializer(typeNumber, fields)
  return field(5, field(1, 2) .. field(2, typeNumber) .. field(8, "w") .. fields)
end

local function external(pairsOfTexts)
  local fields = field(14, 1)
  for key, value in pairs(pairsOfTexts) do
    fields = fields .. field(13, field(1, key) .. field(2, value))
  end
  return model(initializer(2, fields))
end

describe("ONNX files", function()
  local path = "spec/fixtures/graph.onnx"

  it("give their initializers, wherever the values lie", function()
    local expected = sp.State {
      { "raw", sp.tensor({ { 0, 100, 200 }, { 300, 400, 500 } }, "i16") },
      { "floats", sp.tensor { 1, 2 } },
      { "integers", sp.tensor({ -1, 5 }, "i8") },
      { "external", sp.tensor({ 300, 400, 500 }, "i16") },
      { "if.then_branch.count", sp.tensor(7, "i64") },
    }
    assert.same({ expected, { producer_name = "objects.py", task = "none" } }, { sp.load(path) })
    assert.equal(expected, (sp.load(path, { mmap = true })))
    assert.equal(expected:layout(), (sp.inspect(path)))
  end)

  it("give the weights in Constant nodes, in subgraphs too, but not a graph's settings", function()
    local function constant(name, value, op)
      return field(1, field(2, name) .. field(4, op or "Constant") .. field(5, value))
    end
    local function tensor(typeNumber, dims, values)
      return field(
        5,
        field(1, dims) .. field(2, typeNumber) .. field(8, "unused") .. field(9, values:toBytes())
      )
    end
    local matrix, one, long = sp.matrix { { 1, 2 }, { 3, 4 } }, sp.vector { 5 }, sp.arange(65, "i64")
    local branch = constant("w", tensor(1, "\1", one)) .. constant("exponent", tensor(1, "", one))
    local graph = constant("w", tensor(1, "\2\2", matrix))
      .. field(1, field(2, "y") .. field(4, "If") .. field(5, field(1, "else_branch") .. field(6, branch)))
      .. constant("sizes", tensor(7, "\64", long:narrow(1, 1, 64)))
      .. constant("table", tensor(7, "\65", long))
      .. constant("floats", field(7, one:toBytes()) .. "\61" .. one:toBytes())
      .. constant("fill", tensor(1, "\1", one), "ConstantOfShape")
    local expected = sp.State {
      { "w", matrix },
      { "y.else_branch.w", one },
      { "table", long },
      { "floats", sp.vector { 5, 5 } },
    }
    assert.equal(expected, (sp.decode(model(graph))))
    refuses('entry "s" is a sparse tensor', sp.decode, model(constant("s", field(22, field(3, 4)))))
    refuses('entry "c": corrupt', sp.decode, model(constant("c", tensor(1, "\3", one))))
  end)

  it("may list numbers one at a time, or in several runs", function()
    assert.same({ 300, 2 }, sp.decode(model(initializer(7, field(7, 300) .. field(7, "\2"))))[1]:toTable())
    assert.same({ 1, 2 }, sp.decode(model(initializer(1, "\37\0\0\128\63\37\0\0\0\64")))[1]:toTable())
  end)

  it("refuse weights that they cannot read, unless those are left out", function()
    refuses('entry "external" is external data', sp.decode, support.read(path))
    assert.equal(1, #sp.decode(support.read(path), { only = "raw" }))
    refuses('entry "w" is of type int4', sp.decode, model(initializer(22, field(9, "\0"))))
    refuses("type number 99", sp.decode, model(initializer(99, "")))
    refuses(
      'entry "s" is a sparse tensor',
      sp.decode,
      model(field(15, field(1, field(8, "s")) .. field(3, 4)))
    )
  end)

  it("take external data only from inside their folder", function()
    local folder = support.newFolder()
    finally(function() support.removeFolder(folder) end)
    support.write(folder .. "/data", "\1\2\3")
    local function load(pairsOfTexts)
      return sp.load(support.write(folder .. "/a.onnx", external(pairsOfTexts)))
    end
    assert.same({ 2, 3 }, load({ location = "./data", offset = "1" })[1]:toTable())
    refuses("not a plain path inside", load, { location = "../data" })
    refuses("not a plain path inside", load, { location = folder .. "/data" })
    refuses('external data "none": cannot open', load, { location = "none" })
    refuses("1 byte is missing", load, { location = "data", offset = "2" })
    refuses("needs 2 bytes, but there are 3", load, { location = "data", length = "3" })
    refuses('offset or length is "-1"', load, { location = "data", offset = "-1" })
    refuses("has no location", load, {})
  end)

  it("refuse a cut or malformed file", function()
    local whole = model(initializer(2, field(9, "\1\2")))
    for problem, bytes in pairs {
      ["cut short: 3 bytes are missing"] = whole:sub(1, -4),
      ["has no graph"] = field(1, 8) .. field(2, "maker"),
      ["needs 8 bytes, but there are 3"] = model(initializer(1, field(9, "abc"))),
      ["needs 2 bytes, but there are 1"] = model(initializer(2, field(5, 1))),
      ["runs past its message"] = model "\42\9" .. field(2, "maker"),
      ["an overlong number"] = model(("\255"):rep(11)),
      ["a field of no known kind"] = model "\11\0",
      ["rank 33 is past the limit"] = model(initializer(1, field(1, ("\1"):rep(32)))),
      ['duplicate name "w"'] = whole .. whole,
    } do
      refuses(problem, sp.decode, bytes)
    end
  end)

  it("nest graphs up to the limit", function()
    local graph = initializer(2, field(9, "\1\2"))
    for _ = 2, 64 do
      graph = field(1, field(2, "y") .. field(5, field(1, "body") .. field(6, graph)))
    end
    assert.same({ ("y.body."):rep(63) .. "w" }, sp.decode(model(graph)):names())
    refuses("past the limit of 64 levels", sp.decode, model(field(1, field(5, field(6, graph)))))
  end)
end)
