--- `sp.merge`: one model from several. A model is a State or a path, and no merge changes one. With `out`, a
--- merge streams to that file and returns nothing.
local calls = require "statepack.merge.calls"
local check = require "statepack.check"
local extract = require "statepack.merge.extract"
local lora = require "statepack.merge.lora"

---@alias statepack.Model statepack.Container|string

--- A number for the whole model, or a function that gives it for an entry's name.
---@alias statepack.PerEntry number|fun(name: string|integer): number

---@class statepack.MergeOptions
---@field out string? The file to write.
---@field metadata table<string, string>? With `out`, as for `save`.
---@field format string? With `out`, as for `save`.
---@field maxShardSize (integer|string)? With `out`, as for `save`.
---@field like string? With `out`, as for `save`.
---@field config table? With `out`, as for `save`.
---@field progress (boolean|function)? With `out`, as for `sp.stream`.

---@class statepack.MeanOptions: statepack.MergeOptions
---@field weights (number[]|fun(name: string|integer): number[])? One for each model.

---@class statepack.TaskOptions: statepack.MeanOptions
---@field scale statepack.PerEntry? Multiplies the merged task vector.

---@class statepack.TiesOptions: statepack.TaskOptions
---@field density statepack.PerEntry? The fraction of each task vector to keep.
---@field perEntry boolean? Trim each entry on its own, rather than the model as a whole.

---@class statepack.DareOptions: statepack.TaskOptions
---@field density statepack.PerEntry? The chance that a value of a task vector is kept.
---@field rng statepack.Rng?

---@class statepack.LoraOptions: statepack.MergeOptions
---@field alpha number?
---@field fanInFanOut boolean? The base stores its weights as [in, out].
---@field rslora boolean? Divide `alpha` by the root of the rank.

---@class statepack.merge
local merge = {}

--- The weighted mean of any number of models.
---@type fun(models: statepack.Model[], options: statepack.MeanOptions?): statepack.State
merge.mean = check.export("mean", calls.mean)

--- Spherical interpolation of each entry, from `a` at 0 to `b` at 1.
---@type fun(a: statepack.Model, b: statepack.Model, t: statepack.PerEntry, options: statepack.MergeOptions?): statepack.State
merge.slerp = check.export("slerp", calls.slerp)

--- The base, plus the weighted sum of the models' differences from it.
---@type fun(base: statepack.Model, models: statepack.Model[], options: statepack.TaskOptions?): statepack.State
merge.taskArithmetic = check.export("taskArithmetic", calls.taskArithmetic)

--- Trims each task vector, elects a sign for each value, and averages the changes that agree with it.
---@type fun(base: statepack.Model, models: statepack.Model[], options: statepack.TiesOptions?): statepack.State
merge.ties = check.export("ties", calls.ties)

--- Task arithmetic that drops changes at random, and rescales the rest.
---@type fun(base: statepack.Model, models: statepack.Model[], options: statepack.DareOptions?): statepack.State
merge.dare = check.export("dare", calls.dare)

--- Folds a low-rank adapter into its base.
---@type fun(base: statepack.Model, adapter: statepack.State|string, options: statepack.LoraOptions?): statepack.State
merge.lora = lora

--- The LoRA adapter of a rank that comes nearest to a fine-tune, as PEFT saves one.
---@type fun(base: statepack.Model, tuned: statepack.Model, options: {rank: integer, out: string?, progress: (boolean|function)?}): statepack.State
merge.extractLora = check.export("extractLora", extract)

return merge
