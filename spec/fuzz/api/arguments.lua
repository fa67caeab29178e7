--- Arguments that have a fair chance of being accepted, by kind. Each maker gets the arguments so far.
local dense = require("spec.support.dense")
local generate = require("spec.support.generate")
local hostile = require("spec.fuzz.api.hostile")
local mischief = require("spec.fuzz.api.mischief")
local pool = require("spec.fuzz.api.pool")
local sp = require("statepack")

local make = {}

local pick, random = generate.pick, math.random

local NAMES = { "w", "b", "fc.weight", "fc.bias", "l.2", "l.10", "p.avg", "p.grad_avg", "é" }
local RARE_TYPES = { "u16", "u32", "u64", "f8_e4m3", "f8_e5m2", "f8_e8m0", "c64" }

local function oneOf(list)
  return function() return pick(list) end
end

local function listOf(count, f)
  local list = {}
  for i = 1, count do
    list[i] = f(i)
  end
  return list
end

--- Takes one from the pool, or else makes one.
local function pooled(kind, new)
  make[kind] = function()
    local value = random(3) > 1 and pool.take(kind) or new()
    pool.add(value)
    return value
  end
end

local function firstOf(args, test)
  for i = 1, #args do
    if test(args[i]) then return args[i] end
  end
end

local function tensorIn(args)
  return firstOf(args, function(value) return pool.kindOf(value) == "Tensor" end)
end

local function shapeIn(args)
  local tensor = tensorIn(args)
  return tensor and not pool.isLarge(tensor) and tensor:shape() or generate.shape()
end

-- Plain values

make.none = function() return nil end
make.small = function() return random(0, 4) end
make.index = function() return pick({ 1, 1, 1, 2, 2, 3, -1, -2 }) end
make.number = function() return pick({ 0, 1, 2, 3, -1, 300, 0.5, 0.25, -1.75, 1e-3 }) end
make.fraction = oneOf({ 0.1, 0.5, 0.9, 1 })
make.boolean = oneOf({ true, false })
make.name = oneOf(NAMES)
make.prefix = oneOf({ "p", "fc", "l", "" })
make.luaPattern = oneOf({ "w", "^fc%.", "%d+", ".", "(.)$" })
make.device = oneOf({ "cpu" })
make.flag = oneOf({ "readonly" })
make.bytesLimit = oneOf({ 0, 4096, 2 ^ 20 })
make.reduction = oneOf({ "sum", "mean", "min", "max", "prod", "any", "all" })
make.path = oneOf({ "a.safetensors", "a.safetensors", "b.safetensors", "c.npz", "d.npy" })
make.format = oneOf({ "safetensors", "npz", "npy" })

function make.dtype()
  return random(12) == 1 and pick(RARE_TYPES) or random(2) == 1 and "f32" or generate.dtype()
end
function make.key() return random(2) == 1 and make.name() or make.index() end
function make.names() return { table.unpack(NAMES, 1, random(0, 3)) } end
function make.indices() return listOf(random(0, 4), make.index) end
function make.sizes() return listOf(random(0, 3), make.small) end
function make.metadata() return { [make.name()] = pick({ "text", 1, true }) } end
function make.weights() return listOf(2, make.fraction) end

--- Long rows now and then, which take other paths through the engine.
function make.shape() return random(8) == 1 and { random(2), random(90, 140) } or generate.shape() end

function make.dim(args) return random(math.max(#shapeIn(args), 1)) * pick({ 1, 1, -1 }) end

function make.permutation(args)
  local order = {}
  for d = 1, #shapeIn(args) do
    table.insert(order, random(d), d)
  end
  return order
end

function make.reshaped(args)
  local count = dense.count(shapeIn(args))
  return pick({ { count }, { -1 }, { 1, count }, { 2, -1 }, { -1, 1, 3 }, shapeIn(args) })
end

function make.wider(args) return { random(0, 3), table.unpack(shapeIn(args)) } end
function make.strides(args) return listOf(#args[#args], make.small) end
function make.flat(args) return listOf(dense.count(args[1]), make.small) end
function make.raw(args) return generate.dense(args[1], "f32"):toBytes() end
function make.nested() return generate.dense(generate.shape(), "f32"):toTable() end

function make.position(args)
  return table.unpack(listOf(#shapeIn(args), function() return pick({ 1, -1, 2 }) end))
end

-- Tensors

local function newTensor(shape, dtype) return generate.tensor(shape, dtype or make.dtype()) end

pooled("Tensor", function() return random(60) == 1 and hostile.vast() or newTensor(make.shape()) end)
pooled("Storage", function() return make.Tensor():storage() end)

--- A tensor of the same shape, which often overlaps the given one.
local function twin(tensor)
  local style = random(6)
  if style == 1 or pool.isLarge(tensor) then return tensor end
  if style == 2 then return sp.fromStorage(tensor:storage(), 1, tensor:shape(), tensor:strides()) end
  if style == 3 and tensor:nDimension() > 0 and #tensor > 0 then
    return tensor:narrow(1, -1, 1):expand(tensor:shape())
  end
  return newTensor(tensor:shape(), style == 4 and make.dtype() or tensor:dtype())
end

function make.twin(args) return twin(tensorIn(args) or make.Tensor()) end

function make.operand(args)
  local style = random(4)
  if style == 1 then return make.number() end
  return style == 2 and newTensor(generate.narrower(shapeIn(args))) or make.twin(args)
end

function make.mask() return newTensor(make.shape(), "bool") end
function make.source(args)
  return random(4) == 1 and newTensor(shapeIn(args), "u8"):toTable() or make.twin(args)
end
function make.square() return random(2) == 1 and newTensor({ 3, 3 }, "f32") or make.Tensor() end
function make.row() return newTensor({ 3 }) end

function make.factor(args)
  local last = args[#args]
  return pool.isLarge(last) and last:transpose(1, -1) or newTensor({ last:size(-1), 3 }, last:dtype())
end

function make.tensors()
  local first = make.Tensor()
  return listOf(random(0, 3), function() return twin(first) end)
end

-- Containers

function make.entries()
  local start, tied = random(0, 5), make.Tensor()
  return listOf(
    random(0, 4),
    function(i) return { NAMES[start + i], random(5) == 1 and tied or newTensor(make.shape()) } end
  )
end

pooled("State", function() return sp.State(random(5) == 1 and make.tensors() or make.entries()) end)
pooled("TensorPack", function() return make.State():toTensorPack() end)
pooled("Layout", function() return make.State():layout() end)
pooled("Partition", function() return make.State():split(0) end)

function make.container() return random(3) == 1 and make.TensorPack() or make.State() end
function make.like() return pick({ make.shape, make.Tensor, make.container })() end
function make.tree() return { make.container(), w = make.Tensor(), l = { [2] = make.CenteredState() } } end

--- A container that matches an earlier one.
function make.partner(args)
  local model = firstOf(args, pool.isContainer) or make.State()
  local tensors = sp.TensorPack(listOf(#model, function(i) return twin(model[i]) end))
  local names = pool.kindOf(model) == "State" and model:names()
  return names and sp.State.fromTensorPack(tensors, names[1] and names) or tensors
end

function make.partners(args)
  local first = make.partner(args)
  return { first, make.partner({ first }) }
end

function make.layout(args)
  local model = make.partner(args)
  return pick({ model, model:layout(), model:shapes(), { { "w", make.shape(), make.dtype() } } })
end

function make.leading() return pick({ { 2 }, { 1, 2 }, { 0 }, {} }) end
function make.vector(args) return args[1]:toVector() end
function make.entry(args) return twin(args[1]:get(args[2])) end
function make.encoded() return make.State():encode({ format = make.format() }) end
function make.model(args) return random(5) == 1 and make.path() or make.partner(args) end
function make.models(args) return random(5) == 1 and { make.path(), make.path() } or make.partners(args) end
function make.base() return sp.State({ ["fc.weight"] = newTensor({ 3, 4 }) }) end

function make.adapter()
  return sp.State({ ["fc.lora_A.weight"] = newTensor({ 2, 4 }), ["fc.lora_B.weight"] = newTensor({ 3, 2 }) })
end

-- Functions

local function callbackOf(bodies)
  return function() return mischief.callback(pick(bodies)) end
end

local FORMULAS = {
  function(x) return x end,
  function(x) return x * 2 end,
  function(x) return (x * x + 1):to(x:dtype()) end,
  function(x, y) return type(y) == "userdata" and x + y * 0.5 or x:abs() end,
}

make.formula = callbackOf(FORMULAS)
make.predicate = callbackOf({ make.boolean })
make.renamer = callbackOf({ make.name, make.none, function(name) return name .. ".x" end })
make.surgeon = callbackOf({ make.entries, make.Tensor, function() return false end, FORMULAS[2] })
make.reducer = callbackOf({ function(axes) return axes:sum(-1) end })

function make.members()
  local model = make.container()
  return random(2) == 1 and make.partners({ model }) or mischief.callback(function() return model end)
end

pooled("Kernel", function()
  return sp.kernel(random(4) == 1 and function(x, y) return x + y, x * y end or make.formula())
end)

pooled("Compiled", function()
  return sp.compile(random(4) == 1 and function(x, y) return x + y, x * y end or make.formula())
end)

pooled("Job", function()
  local x = generate.tensor(generate.shape(), "f32")
  return sp.compile(function(y) return y * y:sum() + 1 end):start(x, x)
end)

function make.mapper() return random(5) == 1 and make.Kernel() or make.formula() end
function make.filter() return random(2) == 1 and make.luaPattern() or make.predicate() end
function make.data() return random(2) == 1 and make.Tensor() or make.container() end
function make.match(args) return tensorIn(args) and make.twin(args) or make.partner(args) end

function make.destinations()
  local first = make.data()
  return random(4) == 1 and { first, make.match({ first }) } or first, make.match({ first })
end

-- Patterns

-- stylua: ignore
make.pattern = oneOf({
  "a -> a", "a b -> b a", "a b c -> c (a b)", "... a -> a ...", "(a h) ... -> h ... a", "... -> (...)", "a ... -> a 1 ...",
})
make.reducing = oneOf({ "a ... -> ...", "... a -> ...", "... ->", "(a 2) ... -> a ...", "a b -> b a" })
make.repeating = oneOf({ "... -> ... h", "a ... -> (h a) ...", "... -> 2 ..." })
make.axes = oneOf({ "a", "a b", "a _ c", "a ...", "... 2" })

function make.lengths(args)
  local pattern = firstOf(args, function(value) return type(value) == "string" end)
  return { h = pattern:find("h") and make.small() or nil }
end

function make.input() return random(5) == 1 and make.tensors() or make.Tensor() end

pooled("Rearrange", function()
  local pattern = make.pattern()
  return sp.rearrange(pattern, make.lengths({ pattern }))
end)

function make.rearranged(args)
  local tensor = make.Tensor()
  return twin(args[1](tensor)), tensor
end

-- The rest

pooled("Rng", function() return sp.rng(random(100)) end)
pooled("Optimizer", function() return sp.optim[pick({ "sgd", "rmsprop", "adam", "adamw" })]() end)
pooled("CenteredState", function() return sp.optim.CenteredState.new(nil, make.Tensor()) end)

function make.Diff() return sp.diff(make.State(), make.State()) end
function make.saved(args) return make[pool.kindOf(args[1])]():state() end
make.field = oneOf({ "lr", "left", "right", "step" })

return make
