-- Has clues read the queue as soon as a job is submitted or changed.
-- Copy it beside slurm.conf, and set JobSubmitPlugins=lua.

local PROLOGUE = "/etc/clues/bin/prologue"

local last_poke = 0

-- This runs inside slurmctld, which serves nobody until it returns: so it never waits, and
-- starts one process a second at most. The second call covers the rest of that second's jobs.
local function poke()
    if os.time() ~= last_poke then
        last_poke = os.time()
        local call = "'" .. PROLOGUE .. "' slurm"
        pcall(os.execute, "(" .. call .. "; sleep 1; " .. call .. ") </dev/null >/dev/null 2>&1 &")
    end
    return slurm.SUCCESS
end

function slurm_job_submit(job, partitions, user)
    return poke()
end

function slurm_job_modify(change, job, partitions, user)
    return poke()
end
