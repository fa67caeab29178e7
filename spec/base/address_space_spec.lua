local expect = require "spec.support.expect"
local sp = require "statepack"

-- A size cut down to 32 bits would give a small block, which is then overrun.
describe("a size past a 32-bit address space", function()
  local SIZE = 2 ^ 32 + 4096
  local vast = sp.ones({ 1 }, "u8"):expand { SIZE }
  local half = vast:narrow(1, 1, SIZE / 2)

  for name, call in pairs {
    zeros = function() sp.zeros({ SIZE }, "u8") end,
    arange = function() sp.arange(SIZE / 4) end,
    Storage = function() sp.Storage(SIZE, "u8") end,
    resize_ = function() sp.zeros({ 1 }, "u8"):resize_ { SIZE } end,
    clone = function() vast:clone() end,
    toBytes = function() vast:toBytes() end,
    add = function() vast:add(1) end,
    cat = function() sp.cat { half, half } end,
    encode = function() sp.TensorPack({ vast }):encode { format = "npy" } end,
  } do
    it("raises in " .. name, function()
      if not (string.packsize and string.packsize "T" == 4) then return pending "needs a 32-bit build" end
      expect.fails(call, "out of memory")
    end)
  end
end)
