--- `sp.grad`. Inside a compiled function, it calls `f` and then adds the backward pass to the same trace. Called
--- directly, it is a compiled function of its own.
local backward = require "statepack.grad.backward"
local check = require "statepack.check"
local internal = require("statepack.core").internal
local listing = require "statepack.listing"
local numeric = require "statepack.numeric"
local pass = require "statepack.grad.pass"
local sp = require("statepack.core").public
local views = require "statepack.grad.views"

local unpack = table.unpack or unpack

local CALLABLE = { Compiled = true, Kernel = true }

local function pack(...) return { n = select("#", ...), ... } end

--- The tensors of the first argument, and a function that makes its like of others.
local function takeApart(argument)
  local kind, tensors = check.typeOf(argument), {}
  if kind == "Tensor" and not numeric.isRunTime(argument) then
    if not argument:isFloat() then
      check.fail("expected a floating first argument, got %s", argument:dtype())
    end
    return { argument }, function(list) return list[1] end
  end
  if not check.isContainer(argument) then
    local got = numeric.isRunTime(argument) and "a number" or check.describe(argument)
    check.fail("expected a Tensor, a State or a TensorPack as the first argument, got %s", got)
  end
  for i = 1, #argument do
    tensors[i] = argument[i]
  end
  return tensors,
    function(list)
      local entries = sp.TensorPack(list)
      if kind == "TensorPack" then return entries end
      local names = argument:names()
      return sp.State.fromTensorPack(entries, names[1] and names or nil)
    end
end

--- What `f` gets in place of each tensor; the variables among those, by position; and for each tensor, the
--- first that it is tied to. A variable shares its tensor's memory, but if `f` also reaches that memory in another
--- way, no gradient comes from there.
local function makeVariables(tensors)
  local given, variables, ties = {}, {}, internal.findTies(tensors)
  for i, tensor in ipairs(tensors) do
    local view = views.of(tensor)
    if ties[i] == i and tensor:isFloat() and tensor:nElement() > 0 then
      given[i] = ((view.overlaps or view.repeats) and tensor:clone() or tensor):detach()
      variables[i] = given[i]:alias()
    else
      given[i] = given[ties[i]] or tensor
    end
  end
  return given, variables, ties
end

local function checkLoss(loss)
  local isTensor = check.typeOf(loss) == "Tensor"
  if isTensor and loss:isFloat() and loss:nElement() == 1 then return end
  local got = isTensor and loss:dtype() .. " " .. listing.shape(loss:shape()) or check.describe(loss)
  local hint = isTensor and loss:isFloat() and "; reduce it with mean or sum" or ""
  if type(loss) == "number" then hint = ", which no tensor went into" end
  check.fail("expected the function's first result to be one floating value, got %s%s", got, hint)
end

--- Gives each entry its gradient in dense memory of its own, which the caller may write. Tied entries stay tied.
local function finish(tensors, ties, gradients)
  local list, taken = {}, {}
  for i, tensor in ipairs(tensors) do
    local g = gradients[i]
    if g then
      local view = views.of(g)
      g = (taken[view.storage] or not view.isDense) and g:clone() or g
      taken[view.storage] = true
    end
    local dtype = tensor:isFloat() and numeric.wideType(tensor) or tensor:dtype()
    list[i] = g or list[ties[i]] or sp.zeros(tensor:shape(), dtype)
  end
  return list
end

local function close(ok, ...)
  pass.open = false
  if not ok then error(..., 0) end
  return pack(...)
end

local function run(f, ...)
  if pass.open then
    check.fail "there is no gradient of a gradient; take the inner one outside the function, and pass it in"
  end
  pass.open = true
  return close(pcall(f, ...))
end

local function trace(f, argument, ...)
  local tensors, assemble = takeApart(argument)
  local given, variables, ties = makeVariables(tensors)
  local first = internal.countSteps() + 1
  local results = run(f, assemble(given), ...)
  checkLoss(results[1])
  -- A number that the caller drops has still been returned by f, and a trace must read each of its numbers.
  for i = 2, results.n do
    if numeric.isRunTime(results[i]) then results[i]:to "f64" end
  end
  local gradients = backward(first, variables, results[1]:to(numeric.wideType(results[1])))
  return assemble(finish(tensors, ties, gradients)), unpack(results, 1, results.n)
end

--- A function of `f`'s arguments. It gives the gradient of `f`'s first result by its first argument, and then all that
--- `f` returns.
---@type fun(f: function): function
return check.export("grad", function(f, ...)
  check.expect(type(f) == "function" or CALLABLE[check.typeOf(f)], "a function", f)
  if ... ~= nil then check.fail "too many arguments" end
  local direct = internal.compileGivingNumbers(function(...) return trace(f, ...) end)
  return check.export("gradient", function(...)
    if internal.isTracing() then return trace(f, ...) end
    return direct(...)
  end)
end)
