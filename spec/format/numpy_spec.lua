local sp = require "statepack"
local support = require "spec.support.file_support"

local refuses, npy, little = support.refuses, support.npy, support.little

local function header(descr, fortran, shape)
  return ("{'descr': %s, 'fortran_order': %s, 'shape': %s, }\n"):format(descr, fortran, shape)
end

local function replace(bytes, at, new) return bytes:sub(1, at - 1) .. new .. bytes:sub(at + #new) end

describe("npy", function()
  it("is a State of one entry, whose values start at a multiple of 64", function()
    local bytes = sp.State({ w = sp.tensor({ 1, 2 }, "i16") }):encode { format = "npy" }
    local text = "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }"
    assert.equal(npy(text .. (" "):rep(117 - #text) .. "\n", "\1\0\2\0"), bytes)
    assert.equal(sp.State { sp.tensor({ 1, 2 }, "i16") }, (sp.decode(bytes)))
  end)

  it("takes any key order, either quote, and versions 1 to 3", function()
    local text = '{"shape":(1L,2L),"fortran_order":False , "descr":"|u1"}'
    for version = 1, 3 do
      local bytes = "\147NUMPY"
        .. string.char(version, 0)
        .. little(#text, version == 1 and 2 or 4)
        .. text
        .. "\5\6"
      assert.same({ { 5, 6 } }, sp.decode(bytes)[1]:toTable())
    end
  end)

  it("reads Fortran's order and big-endian values", function()
    local bytes = npy(header("'>i2'", "True", "(2, 3)"), "\0\1\0\4\0\2\0\5\0\3\1\0")
    assert.same({ { 1, 2, 3 }, { 4, 5, 256 } }, sp.decode(bytes)[1]:toTable())
  end)

  it("refuses other types by name, and malformed files", function()
    for _, case in ipairs {
      { "a structured or raw array", header("[('a]', '<f4', (2,))]", "False", "(1,)") },
      { "a wide complex array", header("'<c16'", "False", "(1,)") },
      { '"<U3", and string', header("'<U3'", "False", "(1,)") },
      { "cut short: 5 bytes are missing", header("'<f4'", "False", "(2,)"), "123" },
      { "2 bytes follow", header("'|u1'", "False", "()"), "123" },
      { "malformed", header("'|u1'", "False", "(-1,)") },
      { "malformed", header("'|u1'", "False", "(99999999999999999999,)") },
      { "malformed", header("'|u1'", "0", "()") },
      { "too large", header("'|u1'", "False", "(99999999999, 99999999999)") },
      { "rank is past the limit of 32", header("'|u1'", "False", "(" .. ("1,"):rep(33) .. ")") },
      { "lacks descr", "{'shape': ()}" },
      { 'unknown key "size"', "{'size': ()}" },
    } do
      refuses(case[1], sp.decode, npy(case[2], case[3]))
    end
    refuses("version 4", sp.decode, "\147NUMPY\4\0\0\0\0\0")
    refuses("past the limit", sp.decode, "\147NUMPY\2\0\255\255\255\255")
  end)

  it("refuses to write what NumPy cannot hold", function()
    local function encode(state, options) return sp.State(state):encode(options) end
    refuses("holds one entry, not 2", encode, { sp.ones { 1 }, sp.ones { 1 } }, { format = "npy" })
    refuses('entry 1 "w": NumPy has no bf16', encode, { w = sp.ones({ 1 }, "bf16") }, { format = "npz" })
    refuses(
      "no place for metadata",
      encode,
      { w = sp.ones { 1 } },
      { format = "npz", metadata = { a = "b" } }
    )
    for _, name in ipairs { "\255", "\192\128", "\237\160\128", "\224\128\128", "a\195" } do
      refuses("not valid UTF-8", encode, { [name] = sp.ones { 1 } }, { format = "npz" })
    end
    refuses("zero byte", encode, { ["a\0"] = sp.ones { 1 } }, { format = "npz" })
    refuses("limit of 65000", encode, { [("a"):rep(70000)] = sp.ones { 1 } }, { format = "npz" })
  end)
end)

describe("npz", function()
  local tensors =
    { sp.tensor { { 1, 2 }, { 3, 4 } }:transpose(1, 2), sp.zeros({ 0 }, "bool"), sp.tensor(7, "u64") }

  it("keeps order, names and the lack of names", function()
    local named =
      sp.State { { ("z"):rep(600), tensors[1] }, { "a/é😀.npy", tensors[2] }, { "", tensors[3] } }
    for _, state in ipairs { named, sp.State(tensors), sp.State.empty() } do
      assert.equal(state, (sp.decode(state:encode { format = "npz" })))
    end
  end)

  it("keeps the lack of names where the count of members needs zip64", function()
    local list = {}
    for i = 1, 65535 do
      list[i] = sp.tensor(i, "i32")
    end
    local state = sp.State(list)
    assert.is_true(sp.decode(state:encode { format = "npz" }) == state)
  end)

  it("keeps arrays under __MACOSX/, and passes over the attributes that macOS puts there", function()
    local state = sp.State { { "a", tensors[1] }, { "__MACOSX/._a", tensors[3] } }
    local bytes = state:encode { format = "npz" }
    assert.equal(state, (sp.decode(bytes)))
    local second = bytes:find("\147NUMPY", bytes:find("__MACOSX", 1, true), true)
    assert.equal(sp.State { { "a", tensors[1] } }, (sp.decode(replace(bytes, second, "\0\5\22\7"))))
  end)

  it("reads deflated members", function()
    local state = sp.load "spec/fixtures/deflated.npz"
    assert.equal(sp.State { { "ramp", sp.arange(50, "i32") }, { "zeros", sp.zeros { 300, 300 } } }, state)
  end)

  it(
    "reads the wide sizes and offsets of an archive past 4 GiB",
    function()
      assert.equal(
        sp.State { a = sp.tensor(1, "i8"), b = sp.tensor(2, "i8") },
        (sp.load "spec/fixtures/zip64.npz")
      )
    end
  )

  it("notices a damaged or cut archive", function()
    local bytes = sp.State({ w = sp.fromBytes({ 5 }, "value", "u8") }):encode { format = "npz" }
    local directory = bytes:find "PK\1\2"
    refuses(
      'entry "w": corrupt: the data does not match its checksum',
      sp.decode,
      (bytes:gsub("value", "valve"))
    )
    refuses("cut short", sp.decode, bytes:sub(1, -30))
    refuses("encrypted", sp.decode, replace(bytes, directory + 8, "\1"))
    refuses("compression method 14", sp.decode, replace(bytes, directory + 10, "\14"))
    refuses("neither .npy arrays nor", sp.decode, (bytes:gsub("w%.npy", "w.txt"):gsub("NUMPY", "OTHER")))
  end)

  it("knows an array by its contents, whatever its member is called", function()
    local bytes = sp.State({ w = tensors[1] }):encode { format = "npz" }
    assert.equal(sp.State { w_raw = tensors[1] }, (sp.decode((bytes:gsub("w%.npy", "w_raw")))))
  end)

  it("refuses a size that deflate cannot reach, before allocating it", function()
    local bytes = support.read "spec/fixtures/deflated.npz"
    refuses(
      "past the limit of inflation",
      sp.decode,
      replace(bytes, bytes:find "PK\1\2" + 24, little(2 ^ 31, 4))
    )
  end)
end)
