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
---@field missing "keep"? Keep the entries that only some models have.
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

---@class statepack.DellaOptions: statepack.DareOptions
---@field epsilon statepack.PerEntry? How far the chances range to either side of `density`.

---@class statepack.BreadcrumbsOptions: statepack.TaskOptions
---@field density statepack.PerEntry? The fraction of each entry's changes to keep.
---@field gamma statepack.PerEntry? The fraction of them to drop as outliers.

---@class statepack.SceOptions: statepack.MergeOptions
---@field density statepack.PerEntry? The fraction of the places that differ to select.

---@class statepack.LineOptions: statepack.MergeOptions
---@field dim integer? Take the angles of the lines along the first dimension, 1, or the last, -1.

---@class statepack.NuslerpOptions: statepack.LineOptions
---@field base statepack.Model? Interpolate the task vectors from this model.

---@class statepack.MultislerpOptions: statepack.MeanOptions
---@field base statepack.Model? Average the task vectors from this model.

---@class statepack.KarcherOptions: statepack.MeanOptions
---@field maxIter statepack.PerEntry?
---@field tol statepack.PerEntry? The angle of a step at which to stop.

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

--- DARE in which the larger changes of a row are the likelier to be kept.
---@type fun(base: statepack.Model, models: statepack.Model[], options: statepack.DellaOptions?): statepack.State
merge.dellaLinear = check.export("dellaLinear", calls.dellaLinear)

--- `dellaLinear` with the election and the mean of TIES.
---@type fun(base: statepack.Model, models: statepack.Model[], options: statepack.DellaOptions?): statepack.State
merge.della = check.export("della", calls.della)

--- Task arithmetic without the largest changes and the smallest.
---@type fun(base: statepack.Model, models: statepack.Model[], options: statepack.BreadcrumbsOptions?): statepack.State
merge.breadcrumbs = check.export("breadcrumbs", calls.breadcrumbs)

--- `breadcrumbs` with the election and the mean of TIES.
---@type fun(base: statepack.Model, models: statepack.Model[], options: statepack.BreadcrumbsOptions?): statepack.State
merge.breadcrumbsTies = check.export("breadcrumbsTies", calls.breadcrumbsTies)

--- Selects the changes that vary most, weighs the models by them, and erases those of the losing sign.
---@type fun(base: statepack.Model, models: statepack.Model[], options: statepack.SceOptions?): statepack.State
merge.sce = check.export("sce", calls.sce)

--- Goes from the base towards the models' mean, the further the more their task vectors agree.
---@type fun(base: statepack.Model, models: statepack.Model[], options: statepack.LineOptions?): statepack.State
merge.modelStock = check.export("modelStock", calls.modelStock)

--- SLERP at any angle, also of task vectors or of each row.
---@type fun(a: statepack.Model, b: statepack.Model, t: statepack.PerEntry, options: statepack.NuslerpOptions?): statepack.State
merge.nuslerp = check.export("nuslerp", calls.nuslerp)

--- The mean length of each entry, in its mean direction.
---@type fun(models: statepack.Model[], options: statepack.MultislerpOptions?): statepack.State
merge.multislerp = check.export("multislerp", calls.multislerp)

--- The mean length of each entry, in the direction with the least squared angles to the models'.
---@type fun(models: statepack.Model[], options: statepack.KarcherOptions?): statepack.State
merge.karcher = check.export("karcher", calls.karcher)

--- Moves each value of the base towards the model's, by at most `t`.
---@type fun(base: statepack.Model, model: statepack.Model, t: statepack.PerEntry, options: statepack.MergeOptions?): statepack.State
merge.nearswap = check.export("nearswap", calls.nearswap)

--- Takes the model's value where its change stands out, and the base's elsewhere.
---@type fun(base: statepack.Model, model: statepack.Model, options: statepack.MergeOptions?): statepack.State
merge.arceeFusion = check.export("arceeFusion", calls.arceeFusion)

--- Folds a low-rank adapter into its base.
---@type fun(base: statepack.Model, adapter: statepack.State|string, options: statepack.LoraOptions?): statepack.State
merge.lora = lora

--- The LoRA adapter of a rank that comes nearest to a fine-tune, as PEFT saves one.
---@type fun(base: statepack.Model, tuned: statepack.Model, options: {rank: integer, out: string?, progress: (boolean|function)?}): statepack.State
merge.extractLora = check.export("extractLora", extract)

return merge
