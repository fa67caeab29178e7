--- The part of RMSprop's state that centres it, for one parameter.
local check = require "statepack.check"
local listing = require "statepack.listing"
local sp = require("statepack.core").public

---@class statepack.CenteredState
---@field gradAvg statepack.Tensor? The mean gradient, or nil when not centered.
---@field avg statepack.Tensor The mean square, less the square of `gradAvg`.
local CenteredState = { __name = "CenteredState" }
CenteredState.__index = CenteredState

local function new(gradAvg, avg)
  check.expect(gradAvg == nil or check.typeOf(gradAvg) == "Tensor", "a Tensor or nil as gradAvg", gradAvg)
  check.expect(check.typeOf(avg) == "Tensor", "a Tensor as avg", avg)
  if gradAvg and not gradAvg:isSize(avg:shape()) then
    check.fail(
      "gradAvg: expected %s, as avg is, got %s",
      listing.shape(avg:shape()),
      listing.shape(gradAvg:shape())
    )
  end
  return setmetatable({ gradAvg = gradAvg and gradAvg:alias(), avg = avg:alias() }, CenteredState)
end

local function expectCentered(value)
  check.expect(getmetatable(value) == CenteredState, "a CenteredState", value)
end

local function leafNames(prefix)
  check.expect(prefix == nil or type(prefix) == "string", "a string as the prefix", prefix)
  local start = (prefix or "") == "" and "" or prefix .. "."
  return start .. "grad_avg", start .. "avg"
end

local function flatten(self, prefix)
  expectCentered(self)
  local gradAvgName, avgName = leafNames(prefix)
  if not self.gradAvg then return sp.State({ { avgName, self.avg } }) end
  return sp.State({ { gradAvgName, self.gradAvg }, { avgName, self.avg } })
end

local function toDevice(self, device)
  expectCentered(self)
  return new(self.gradAvg and self.gradAvg:toDevice(device), self.avg:toDevice(device))
end

--- Shares the tensors' memory.
---@type fun(gradAvg: statepack.Tensor?, avg: statepack.Tensor): statepack.CenteredState
CenteredState.new = check.export("CenteredState.new", new)

--- A State of `PREFIX.grad_avg`, unless that is nil, and `PREFIX.avg`, sharing their memory.
---@type fun(self: statepack.CenteredState, prefix: string?): statepack.State
CenteredState.flatten = check.export("flatten", flatten)

---@type fun(self: statepack.CenteredState, device: string): statepack.CenteredState
CenteredState.toDevice = check.export("toDevice", toDevice)

---@type fun(self: statepack.CenteredState): statepack.CenteredState
CenteredState.clone = check.export("clone", function(self)
  expectCentered(self)
  return new(self.gradAvg and self.gradAvg:clone(), self.avg:clone())
end)

--- Takes the values of `other`, in place, and gains or loses `gradAvg` to be like it.
---@type fun(self: statepack.CenteredState, other: statepack.CenteredState): statepack.CenteredState
CenteredState.copy_ = check.export("copy_", function(self, other)
  local to, from = flatten(self), flatten(other)
  if #to == #from then
    to:copy_(from)
  else
    local gradAvg = other.gradAvg and other.gradAvg:to(self.avg:dtype()):toDevice(self.avg:device())
    to:filter("^avg$"):copy_(from:filter("^avg$"))
    self.gradAvg = gradAvg
  end
  return self
end)

--- The inverse of `flatten`. Without `PREFIX.avg` it returns nil and that name.
---@type fun(prefix: string?, state: statepack.State, device: string?): statepack.CenteredState?, string?
CenteredState.unflatten = check.export("CenteredState.unflatten", function(prefix, state, device)
  local gradAvgName, avgName = leafNames(prefix)
  check.expect(check.typeOf(state) == "State", "a State", state)
  if not state:has(avgName) then return nil, avgName end
  local value = new(state:has(gradAvgName) and state:get(gradAvgName) or nil, state:get(avgName))
  return device == nil and value or toDevice(value, device)
end)

function CenteredState.__eq(a, b) return getmetatable(a) == getmetatable(b) and flatten(a) == flatten(b) end

function CenteredState:__tostring()
  local form = self.gradAvg and "CenteredState(gradAvg and avg, %s %s)" or "CenteredState(avg, %s %s)"
  return form:format(self.avg:dtype(), listing.shape(self.avg:shape()))
end

return CenteredState
