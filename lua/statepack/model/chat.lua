--- A model's chat template, which is Jinja text.
local vocabulary = require "statepack.model.vocabulary"

local chat = {}

-- Each is what comes first, what each message gives, and what prompts for an answer.
local function template(start, message, prompt)
  return ("{{ %s }}{%% for m in messages %%}{{ %s }}{%% endfor %%}{%% if add_generation_prompt %%}{{ %s }}{%% endif %%}"):format(
    start,
    message,
    prompt
  )
end

--- The usual formats, by name.
---@type table<string, string>
chat.named = {
  alpaca = template(
    "''",
    [[{'user': '\n\n### Instruction:\n', 'assistant': '\n\n### Response:\n'}.get(m.role, '') + m.content | trim]],
    [['\n\n### Response:\n']]
  ),
  chatml = template(
    "''",
    [['<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n']],
    [['<|im_start|>assistant\n']]
  ),
  exaone = template(
    [['' if messages[0].role == 'system' else '[|system|][|endofturn|]\n']],
    [['[|' + m.role + '|]' + m.content + ('\n' if m.role == 'user' else '[|endofturn|]\n')]],
    "'[|assistant|]'"
  ),
  llama3 = template(
    "bos_token",
    [['<|start_header_id|>' + m.role + '<|end_header_id|>\n\n' + m.content | trim + '<|eot_id|>']],
    [['<|start_header_id|>assistant<|end_header_id|>\n\n']]
  ),
  mistral = template(
    "bos_token",
    [[' [INST] ' + m.content + '\n\n' if m.role == 'system' else ' ' + m.content + eos_token if m.role == 'assistant' ]]
      .. [[else ('' if loop.index == 2 and messages[0].role == 'system' else ' [INST] ') + m.content + ' [/INST]']],
    "''"
  ),
}

--- The template in a model's files, if there is one. Of several, it is the default.
---@param files table<string, statepack.model.File|false>
---@return string?
function chat.read(files)
  local found = vocabulary.text(files, "chat_template.jinja")
    or (vocabulary.json(files, "tokenizer_config.json") or {}).chat_template
    or (vocabulary.json(files, "chat_template.json") or {}).chat_template
  for _, item in ipairs(type(found) == "table" and found or {}) do
    if type(item) == "table" and item.name == "default" then found = item.template end
  end
  return type(found) == "string" and found or nil
end

--- Puts a template in a model's files, where both old loaders and new ones look.
---@param files table<string, statepack.model.File|false>
---@param text string
function chat.write(files, text)
  files["chat_template.jinja"], files["chat_template.json"] = { text = text }, nil
  vocabulary.override(files, "tokenizer_config.json", { chat_template = text })
end

return chat
