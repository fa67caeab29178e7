-- Usage: check-links.lua PAGE...
-- Each relative link must lead to a file, and to one of its headings if it names one.
local markdown = require "tools.markdown"

local function exists(path)
  local file = io.open(path)
  return file and file:close()
end

local function hasHeading(path, anchor)
  for _, line in ipairs(markdown.prose(path)) do
    local heading = line.text:match "^#+ (.*)"
    if heading and heading:lower():gsub("[^%w _\128-\255-]", ""):gsub(" ", "-") == anchor then return true end
  end
  return false
end

local function faultOf(page, link)
  local file, anchor = link:match "^([^#]*)#?(.*)"
  local path = file == "" and page or page:gsub("[^/]*$", "") .. file
  if not exists(path) then return "there is no " .. path end
  if anchor ~= "" and not hasHeading(path, anchor) then return path .. " has no heading #" .. anchor end
end

local faults, count = {}, 0
for _, page in ipairs(arg) do
  for _, line in ipairs(markdown.prose(page)) do
    for link in line.text:gsub("`[^`]*`", ""):gmatch "%]%(([^%s)]*)" do
      if not link:find "^%a+:" then
        local fault = faultOf(page, link)
        faults[#faults + 1] = fault and ("%s:%d: %s"):format(page, line.number, fault)
        count = count + 1
      end
    end
  end
end
markdown.conclude(faults, ("All %d links lead somewhere."):format(count))
