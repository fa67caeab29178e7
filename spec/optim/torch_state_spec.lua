local sp = require "statepack"
local support = require "spec.support.file_support"

local refuses = support.refuses

local function newParams() return sp.State { { "w", sp.ones { 2, 3 } }, { "b", sp.ones { 2 } } } end
local grads = sp.State.full(newParams(), 0.5)

--- An AdamW that has taken two steps, its parameters, and what `sp.load` would give for PyTorch's.
local function trained(prefix)
  local params, opt = newParams(), sp.optim.adamw { lr = 0.25 }
  opt:step(params, grads)
  opt:step(params, grads)
  local entries, metadata = {}, {}
  for id, name in ipairs(params:names()) do
    local slot, group = ("%sstate.%d."):format(prefix, id - 1), ("%sparam_groups.%d."):format(prefix, id - 1)
    entries[slot .. "step"] = sp.tensor(2, "f32")
    entries[slot .. "exp_avg"] = opt:state():get(name .. ".exp_avg")
    entries[slot .. "exp_avg_sq"] = opt:state():get(name .. ".exp_avg_sq")
    local options =
      { lr = 0.25, eps = 1e-8, weight_decay = 0.01, amsgrad = false, decoupled_weight_decay = true }
    options["betas.0"], options["betas.1"], options["params.0"] = 0.9, 0.999, id - 1
    for key, value in pairs(options) do
      metadata[group .. key] = value
    end
  end
  return opt, params, sp.State(entries), metadata
end

describe("a state_dict of torch.optim", function()
  it("resumes by position, alone or inside a checkpoint, before or after a step", function()
    for _, prefix in ipairs { "", "optimizer." } do
      local opt, params, state, metadata = trained(prefix)
      state = state:push(sp.ones { 1 }, "model.w")
      local first, second, stepped = params:clone(), params:clone(), sp.optim.adamw()
      stepped:step(newParams(), grads)
      stepped:load(state, metadata):step(second, grads)
      sp.optim.adamw():load(state, metadata):step(first, grads)
      opt:step(params, grads)
      assert.same({ params, params }, { first, second })
      assert.equal(opt:state(), stepped:state())
    end
  end)

  it("gives its learning rate unless the script has chosen one", function()
    local _, _, state, metadata = trained ""
    assert.equal(0.25, sp.optim.adamw():load(state, metadata).lr)
    metadata["param_groups.1.lr"] = 1
    assert.equal(0.5, sp.optim.adamw({ lr = 0.5 }):load(state, metadata).lr)
    local opt = sp.optim.adamw()
    refuses("different learning rates", opt.load, opt, state, metadata)
  end)

  it("is refused, changing nothing, if anything else differs", function()
    local opt, _, state, metadata = trained ""
    local before = opt:state()
    local function refusesWith(problem, key, value)
      local old = metadata[key]
      metadata[key] = value
      refuses(problem, opt.load, opt, state, metadata)
      metadata[key] = old
    end
    refusesWith(
      '"param_groups.1.betas.1" is 0.99 in the state_dict, but 0.999',
      "param_groups.1.betas.1",
      0.99
    )
    refusesWith("decoupled_weight_decay", "param_groups.0.decoupled_weight_decay", false)
    refusesWith("maximize", "param_groups.0.maximize", true)
    refusesWith("from another optimizer", "param_groups.0.amsgrad", nil)
    refusesWith('lacks "state.2.exp_avg"', "param_groups.1.params.1", 2)
    refusesWith("different numbers of steps", "state.1.step", 3)
    refusesWith("several optimizers", "critic.param_groups.0.params.0", 0)
    refuses('no slot "state.0.mu"', opt.load, opt, state:push(sp.ones { 1 }, "state.0.mu"), metadata)
    refuses('is not under "state."', opt.load, opt, state:rename("^", "x."), metadata)
    refuses("give its metadata too", opt.load, opt, state)
    assert.equal(before, opt:state())
  end)

  it("is refused for parameters of another count or shape", function()
    local _, params, state, metadata = trained ""
    local opt = sp.optim.adamw():load(state, metadata)
    local more, other = params:push(sp.ones { 1 }, "c"), params:drop("b"):push(sp.ones { 3 }, "b")
    refuses("is for 2 parameters, but there are 3", opt.step, opt, more, more)
    refuses('slot "b.exp_avg": expected [3], got [2]', opt.step, opt, other, other)
  end)
end)
