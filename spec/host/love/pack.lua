-- Usage: luajit pack.lua WEIGHTS
-- Writes the weights that go into the test's .love archive.
local sp = require "statepack"

sp.State({ weight = sp.arange(512 * 512, "f32"):view(512, 512) % 7, bias = sp.ones { 512 } }):save(arg[1])
