-- Has clues read the queue as soon as sbatch, srun or salloc submits a job.
-- Copy it beside slurm.conf on the submit hosts, and set CliFilterPlugins=lua.

local PROLOGUE = "/etc/clues/bin/prologue"

-- In the background, so that a submission never waits. The job is not yet in the queue, so the
-- call is made a moment later, and once more for a slow controller.
function slurm_cli_pre_submit(options, offset)
    local is_step = options["type"] == "srun" and os.getenv("SLURM_JOB_ID")
    if offset == 0 and not is_step then
        local call = "'" .. PROLOGUE .. "' slurm"
        local calls = "sleep 0.1; " .. call .. "; sleep 1; " .. call
        pcall(os.execute, "(" .. calls .. ") </dev/null >/dev/null 2>&1 &")
    end
    return slurm.SUCCESS
end

function slurm_cli_setup_defaults(options, early)
    return slurm.SUCCESS
end

function slurm_cli_post_submit(offset, job, step)
    return slurm.SUCCESS
end
