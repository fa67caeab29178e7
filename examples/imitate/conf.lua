function love.conf(t)
  t.window.title = "statepack: a ghost learns to play like you"
  t.window.width, t.window.height = 900, 500
  t.modules.audio, t.modules.sound, t.modules.physics, t.modules.joystick = false, false, false, false
end

-- A run of so many frames has nobody to close LÖVE's error screen.
if tonumber(arg[#arg]) then
  love.errorhandler = function(message) os.exit(print(debug.traceback(message)) or 1) end
end
