-- statepack in a shipped LÖVE game: `make test-love` packs this folder, the Lua layer and some weights into a
-- .love archive, puts the module beside it, and starts it from elsewhere.
package.cpath = love.filesystem.getSourceBaseDirectory() .. "/?.so;" .. package.cpath
local ffi = require "ffi"
local sp = require "statepack"
local spffi = require "statepack.ffi"

local WEIGHTS = "weights.safetensors"

local function weightSum()
  local sum = 0
  for i = 0, 512 * 512 - 1 do
    sum = sum + i % 7
  end
  return sum
end

local function refuses(text, f, ...)
  local ok, message = pcall(f, ...)
  assert(not ok and message:find(text, 1, true), message)
end

local tests = {}

function tests.byteData()
  local data = love.data.newByteData(16)
  spffi.wrap(data, { 2, 2 }, "i32"):copy_ { 1, 2, 3, 4 }
  assert(select(4, love.data.unpack("i4i4i4i4", data)) == 4)
  refuses("expected at least 20 bytes for f32 [5], got 16", spffi.wrap, data, { 5 })
  refuses("expected a pointer, an array or a LÖVE Data", spffi.wrap, love.graphics.newCanvas(1, 1), { 1 })
end

function tests.dataStaysAlive()
  local weak = setmetatable({}, { __mode = "v" })
  local function wrapped()
    local data = love.data.newByteData(2 ^ 20)
    weak.data = data
    return spffi.wrap(data, { 2 ^ 18 })
  end
  local tensor = wrapped()
  collectgarbage()
  collectgarbage()
  assert(weak.data and tensor:fill_(1):sum() == 2 ^ 18)
  tensor:free()
  collectgarbage()
  collectgarbage()
  assert(not weak.data)
end

function tests.imageData()
  local image = love.image.newImageData(5, 3)
  local pixels = spffi.wrap(image, { 3, 5, 4 }, "u8")
  image:setPixel(4, 1, 1, 0, 0, 1)
  assert(pixels:get(2, 5, 1) == 255 and pixels:sum() == 510)
  pixels:select(3, 2):fill_(255)
  assert(select(2, image:getPixel(0, 2)) == 1)
end

function tests.mesh()
  local data = love.data.newByteData(4 * 2 * 4)
  local corners = spffi.wrap(data, { 4, 2 }):copy_ { { 0, 0 }, { 4, 0 }, { 4, 4 }, { 0, 4 } }
  local mesh = love.graphics.newMesh({ { "VertexPosition", "float", 2 } }, 4, "fan", "stream")
  corners:add_(8)
  mesh:setVertices(data)

  local canvas = love.graphics.newCanvas(16, 16)
  canvas:renderTo(function() love.graphics.draw(mesh) end)
  local alpha = spffi.wrap(canvas:newImageData(), { 16, 16, 4 }, "u8"):select(3, 4)
  assert(alpha:sum() == 16 * 255 and alpha:narrow(1, 9, 4):narrow(2, 9, 4):sum() == 16 * 255)
end

function tests.weightsInTheArchive()
  assert(love.filesystem.getSource():find "%.love$")
  local model = sp.decode(love.filesystem.read(WEIGHTS))
  assert(model:get("weight"):sum() == weightSum())
  assert(spffi.pointer(model:get "bias")[511] == 1 and ffi.istype("float *", spffi.pointer(model:get "bias")))
end

function tests.twoThreadsOnOneCopy()
  local file, results, threads = love.filesystem.newFileData(WEIGHTS), love.thread.newChannel(), {}
  for input = 1, 2 do
    threads[input] = love.thread.newThread "worker.lua"
    threads[input]:start(file, input, results)
  end
  for _, thread in ipairs(threads) do
    thread:wait()
    assert(not thread:getError(), thread:getError())
  end
  for _ = 1, 2 do
    local result = results:pop()
    assert(result.sum == result.input * weightSum() + 512)
    assert(result.copied == 0 and result.offset > 0 and result.offset < file:getSize())
  end
end

function love.load()
  for name, test in pairs(tests) do
    test()
    print("passed: " .. name)
  end
  love.event.quit()
end
