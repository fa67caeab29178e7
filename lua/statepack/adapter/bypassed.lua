--- The modules whose weights a model uses without calling them, so that a LoRA which PEFT has put there does not act.
local set = require("statepack.model.names").set

-- Each is known by its name and by the entries beside it, since a base need not have a configuration.
local ROWS = {
  { set "out_proj", beside = { "in_proj_weight" } }, -- PyTorch's MultiheadAttention
  { set "dense decoder", beside = { "dense.weight", "transform.dense.weight" } }, -- MobileBERT's head
  { set "q_proj k_proj v_proj out_proj", beside = { "gru_rel_pos_const" } }, -- WavLM
  { set "rel_pos_bias rel_pos_x_bias rel_pos_y_bias", beside = { "layer.0.output.dense.weight" } }, -- LayoutLM
  { set "dt_proj conv1d", beside = { "A_log" }, how = "by release" }, -- Mamba's mixer
  { set "out_proj", beside = { "A_log" }, how = "in training" },
}

--- When the module of a weight is bypassed: always, in some releases of Transformers, by the kernels for training, or never.
---@param name string
---@param find fun(name: string): any
---@return "always"|"by release"|"in training"|nil
return function(name, find)
  local parent, module = ("." .. name):match "^(.*%.)([^.]*)%.weight$"
  for _, row in ipairs(ROWS) do
    local fits = row[1][module or false]
    for _, sibling in ipairs(row.beside) do
      fits = fits and find(parent:sub(2) .. sibling)
    end
    if fits then return row.how or "always" end
  end
end
