function love.conf(t)
  t.window.title = "statepack: 200 cars learn to drive"
  t.window.width, t.window.height = 1000, 600
  t.modules.audio, t.modules.sound, t.modules.physics, t.modules.joystick = false, false, false, false
end

-- A run that only takes a picture has nobody to close LÖVE's error screen.
if arg[#arg]:find "%.png$" then
  function love.errorhandler(message)
    io.stderr:write(debug.traceback(message), "\n")
    os.exit(1)
  end
end
