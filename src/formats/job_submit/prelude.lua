-- Runs before a site's script. It provides the table `slurm`, and takes away all that reaches outside the simulation.
local is_spent, unix_time, constants = ...

slurm = setmetatable(constants, {
    __index = function(_, name)
        if name:match("^ESLURM_") then
            return 2000
        elseif name:match("^log") or name == "user_msg" then
            return function() end
        elseif name == "jobs" or name == "reservations" or name == "get_qos_priority" or name == "json_cli_options" then
            error("slurm." .. name .. " is not available in gresim", 2)
        end
    end,
})

local date, time = os.date, os.time
os = {
    time = function(fields) return fields and time(fields) or unix_time() end,
    date = function(format, when) return date("!" .. (format or "%c"):gsub("^!", ""), when or unix_time()) end,
    clock = function() return 0 end,
    getenv = function() return nil end,
}
dofile, loadfile, load, collectgarbage, string.dump = nil
print = function() end
math.randomseed(1)

-- A script must not be able to catch the limit on its steps, or to run code where that limit is not counted.
local function unless_spent(...)
    if is_spent() then
        error(select(2, ...), 0)
    end
    return ...
end
local protected_call, set_metatable = pcall, setmetatable
pcall = function(...) return unless_spent(protected_call(...)) end
xpcall = function(callee, handler, ...)
    local results = table.pack(pcall(callee, ...))
    if not results[1] then
        return false, handler(results[2])
    end
    return table.unpack(results, 1, results.n)
end
setmetatable = function(object, metatable)
    if type(metatable) == "table" and rawget(metatable, "__gc") then
        error("__gc is not available in gresim", 2)
    end
    return set_metatable(object, metatable)
end
