-- Answers a fetch of a key set from the last good copy, and meanwhile asks the key server for the next one.
-- CLUSTER is defined above. Each of Envoy's threads has its own copies, and the main thread does the periodic fetches.

local REFRESH, METADATA = "x-berth-refresh", "berth.key_cache"
local MOST_BYTES, ENTRY_BYTES = 256 * 1024, 256
local copies = {}

-- Drops the copies that no filter asks for any more, and returns how many bytes are left for others.
local function room()
  local left, now = MOST_BYTES, os.time()
  for url, copy in pairs(copies) do
    if now > copy.wanted_until then
      copies[url] = nil
    else
      left = left - ENTRY_BYTES - #url - #copy.keys
    end
  end
  return left
end

function envoy_on_request(handle)
  local headers, now = handle:headers(), os.time()
  local host, marked, is_refresh = headers:get(":authority"), headers:get(":path"), headers:get(REFRESH)
  local path, period = marked:match("^(.*)#(%d+)$")
  if not path then
    return
  end
  headers:replace(":path", path)
  headers:remove(REFRESH)
  local url, wanted_until = host .. marked, now + tonumber(period) + 10
  local copy = copies[url]
  if is_refresh or not copy or now > copy.wanted_until then
    handle:streamInfo():dynamicMetadata():set(METADATA, "fetch", { url = url, wanted_until = wanted_until })
    return
  end
  copy.wanted_until = wanted_until
  if copy.refreshed ~= now then
    copy.refreshed = now
    local request = { [":method"] = "GET", [":authority"] = host, [":path"] = marked, [REFRESH] = "1" }
    request["user-agent"] = headers:get("user-agent")
    handle:httpCall(CLUSTER, request, nil, 5000, true)
  end
  handle:respond({ [":status"] = "200" }, copy.keys)
end

function envoy_on_response(handle)
  local metadata = handle:streamInfo():dynamicMetadata():get(METADATA)
  if not metadata or handle:headers():get(":status") ~= "200" then
    return
  end
  local url, parts, bytes = metadata.fetch.url, {}, 0
  for chunk in handle:bodyChunks() do
    bytes = bytes + chunk:length()
    if bytes <= MOST_BYTES then
      parts[#parts + 1] = chunk:getBytes(0, chunk:length())
    end
  end
  local keys = table.concat(parts)
  -- A page that says that the server is down may come with 200 too.
  if not keys:find('"keys"', 1, true) then
    return
  end
  -- A set that does not fit is not kept, and nor is the one that it replaces.
  copies[url] = nil
  if ENTRY_BYTES + #url + bytes <= room() then
    copies[url] = { keys = keys, wanted_until = metadata.fetch.wanted_until }
  end
end
