-- Sends prepared requests in turn, and checks every response. Run it with one thread.
-- Arguments: a file of requests, a file of expected answers, and the pattern that finds an answer.

local function records(path) -- each is its length on a line, then its bytes
  local file, found = assert(io.open(path, "rb")), {}
  for length in file:lines() do
    found[#found + 1] = file:read(tonumber(length))
  end
  file:close()
  return found
end

local requests, pattern, worker
local expected, sent = {}, 0
wrong, first_wrong = 0, "" -- global, so that done() can fetch them

function setup(thread)
  worker = thread
end

function init(arguments)
  requests, pattern = records(arguments[1]), arguments[3]
  for _, answer in ipairs(records(arguments[2])) do
    expected[answer] = true
  end
end

function request()
  sent = sent % #requests + 1
  return requests[sent]
end

function response(status, _, body)
  if status ~= 200 or not expected[body:match(pattern) or false] then
    wrong = wrong + 1
    if wrong == 1 then
      first_wrong = status .. " " .. body:sub(1, 200):gsub("[^ -~]", "?")
    end
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format("RESULT %d %d %d %d %d %d %s",
    summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
    worker:get("wrong"), errors.connect + errors.read + errors.write + errors.timeout,
    worker:get("first_wrong")))
end
