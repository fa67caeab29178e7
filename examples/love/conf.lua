function love.conf(t)
  t.window.title = "statepack: 200 cars learn to drive"
  t.window.width, t.window.height = 1000, 600
  t.modules.audio, t.modules.sound, t.modules.physics, t.modules.joystick = false, false, false, false
end
