-- Lets Lua 5.5 run the busted that Debian installs for Lua 5.4, as Debian has none for 5.5.

local BORROWED = "/usr/share/lua/5.4/?.lua;/usr/share/lua/5.4/?/init.lua"

-- Lua 5.5 makes a loop's first variable constant. Code that assigns to it gets a local copy.
table.insert(package.searchers, function(name)
  local path, tried = package.searchpath(name, BORROWED)
  if not path then return tried end
  local file = assert(io.open(path))
  local source = file:read "a"
  file:close()
  source = source:gsub("(\n%s*for%s+([%w_]+)[^\n]* do)%f[\n]", "%1 local %2 = %2")
  return assert(load(source, "@" .. path)), path
end)

-- Three of busted's dependencies are C modules, built for 5.4 alone. These are the parts that it calls.

local function quoted(path) return "'" .. path:gsub("'", "'\\''") .. "'" end

local function outputOf(command)
  local pipe = assert(io.popen(command))
  local output = pipe:read "a"
  pipe:close()
  return output
end

local function attributes(path, field)
  assert(field == "mode", "only the mode is known")
  if os.execute("test -d " .. quoted(path)) then return "directory" end
  return os.execute("test -f " .. quoted(path)) and "file" or nil
end

local folder = outputOf("pwd"):sub(1, -2)

package.loaded.lfs = {
  attributes = attributes,
  symlinkattributes = attributes,
  currentdir = function() return folder end,
  chdir = function(path) return path == "." or error "cannot leave the current folder" end,
  dir = function(path) return outputOf("ls " .. quoted(path)):gmatch "[^\n]+" end,
}
package.loaded.system = { gettime = os.time, monotime = os.clock }
package.loaded.term = { isatty = function() return false end }
