local command = require "spec.support.command"
local onnx = require "spec.support.onnx"
local support = require "spec.support.file_support"

local describeWithRocks = command.available and describe or pending

describeWithRocks("statepack ls on an ONNX model #once", function()
  local function list(graph, flags)
    local folder = support.newFolder()
    finally(function() support.removeFolder(folder) end)
    graph.inputs, graph.outputs = { { "senses", "f32", { "batch\27[2J", 4 } } }, "y"
    support.write(folder .. "/a.onnx", onnx.model(graph))
    return command.succeeds(folder, "statepack ls a.onnx " .. (flags or ""))
  end

  it("gives its inputs, outputs and operators, and says which it cannot run", function()
    local text = list { { "Neg", "senses", "a" }, { "Neg", "a", "b" }, { "NonZero", "b", "y" } }
    assert.matches("\ninputs\nsenses +f32 +%[batch\\.*,4%]\n\noutputs\ny ", text)
    assert.matches("\noperators %(opset 18%)\nNeg +2\nNonZero +1\n\nstatepack cannot run\nNonZero\n", text)
  end)

  it("gives the same as JSON", function()
    local text = list({ { "Neg", "senses", "y" } }, "--json")
    assert.matches('"missing": [], "operators": [{"count": 1, "name": "Neg"}], "opset": 18', text, 1, true)
  end)

  it(
    "lists a broken graph too, and says what is wrong",
    function()
      assert.matches(
        'total: 0 entries.*this graph: Neg node "y" depends on its own',
        list { { "Neg", "y", "y" } }
      )
    end
  )
end)
