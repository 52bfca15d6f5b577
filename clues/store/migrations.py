"""The schema. Entry N takes a database from version N to N + 1; a released entry never changes.

Times are epoch seconds by the system clock as it read then.
"""

_USAGE_1 = """
    busy REAL, idle REAL, booting REAL, draining REAL, stopping REAL,
    off REAL, failed REAL, down REAL, offline REAL, unknown REAL,
    joules REAL, always_on_joules REAL,
    power_cycles REAL, boots REAL, failed_boots REAL, timed_boots REAL, boot_seconds REAL
"""

_WATTS_3 = ("metered_watts", "metered_always_on_watts", "built_in_watts")
_JOULES_3 = ("metered_joules", "metered_always_on_joules", "built_in_joules")
_WATTS_4 = ("dry_run_watts", "would_save_watts")
_FIGURES_4 = ("dry_run_joules", "would_save_joules", "would_boots")
_BUILT_IN_3 = """(watts IN (205.4, 130.88, 3)) * watts
    + (always_on_watts IN (205.4, 130.88)) * always_on_watts"""
_DRAWS_3 = """(SELECT group_name, watts, always_on_watts FROM spans
    UNION SELECT group_name, watts, always_on_watts FROM hosts)"""
# The seconds of work that a total's always-on energy implies, if its watts were the built-in ones.
_WORK_3 = """(always_on_joules - 130.88 * (
    busy + idle + booting + draining + stopping + off + failed + down + offline + unknown
    )) / (205.4 - 130.88)"""

MIGRATIONS: list[tuple[str, ...]] = [
    (
        # The engine's records. The columns from `since` on are the host's open span, which runs
        # to the end of the newest run.
        """CREATE TABLE hosts (
            name TEXT PRIMARY KEY, state TEXT NOT NULL, busy INTEGER NOT NULL,
            powered INTEGER NOT NULL, excluded INTEGER NOT NULL, memory TEXT NOT NULL,
            since REAL, group_name TEXT, activity TEXT, watts REAL, always_on_watts REAL)""",
        "CREATE TABLE engine_values (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
        """CREATE TABLE users (
            name TEXT PRIMARY KEY, role TEXT NOT NULL, password_hash TEXT NOT NULL,
            token_hash TEXT NOT NULL DEFAULT '', token_expires REAL NOT NULL DEFAULT 0)""",
        # Stretches in which the daemon ran and the clock was not stepped.
        """CREATE TABLE runs (
            start REAL NOT NULL, finish REAL NOT NULL, imported INTEGER NOT NULL DEFAULT 0,
            UNIQUE (imported, start))""",
        # Spans, decisions, mentions and waits have no index, so writing them only appends.
        """CREATE TABLE spans (
            host TEXT NOT NULL, start REAL NOT NULL, finish REAL NOT NULL,
            group_name TEXT NOT NULL, activity TEXT NOT NULL,
            watts REAL NOT NULL, always_on_watts REAL NOT NULL, ending TEXT, boot_seconds REAL)""",
        """CREATE TABLE decisions (
            id INTEGER PRIMARY KEY, time REAL NOT NULL, hosts TEXT NOT NULL, code TEXT NOT NULL,
            reason TEXT NOT NULL, before_state TEXT, after_state TEXT, user TEXT NOT NULL,
            warning INTEGER NOT NULL)""",
        """CREATE TABLE mentions (
            decision INTEGER, host_key TEXT, PRIMARY KEY (decision, host_key)) WITHOUT ROWID""",
        # A wait has a row for each host that it was for, one with no host for each of their
        # groups, and one with neither for the cluster.
        """CREATE TABLE waits (
            time REAL NOT NULL, host TEXT NOT NULL, group_name TEXT NOT NULL,
            seconds REAL NOT NULL)""",
        # What outlives the retention. `period` is when the day or month began.
        f"""CREATE TABLE totals (
            monthly INTEGER, period REAL, host TEXT, group_name TEXT,
            start REAL, finish REAL, longest_boot REAL, {_USAGE_1},
            PRIMARY KEY (monthly, period, host, group_name))""",
        """CREATE TABLE wait_totals (
            monthly INTEGER, period REAL, host TEXT, group_name TEXT,
            time REAL, jobs INTEGER, seconds REAL, longest REAL,
            PRIMARY KEY (monthly, period, host, group_name))""",
        # The whole cluster in steps of `step` seconds. Step 0 has one row: all time.
        f"""CREATE TABLE series (
            step INTEGER, start INTEGER, seconds REAL, {_USAGE_1},
            PRIMARY KEY (step, start))""",
        "CREATE TABLE imported_exclusions (host_key TEXT PRIMARY KEY)",
    ),
    (
        # Null in a row that version 1 wrote.
        "ALTER TABLE hosts ADD COLUMN checksum INTEGER",
        "ALTER TABLE engine_values ADD COLUMN checksum INTEGER",
        # One sentence, from when a lost database is made anew until the engine has taken note.
        "CREATE TABLE loss (finding TEXT NOT NULL)",
        # A host that has only ever been unknown has no open span.
        """UPDATE hosts SET since = NULL WHERE state = 'unknown' AND name NOT IN (
            SELECT host FROM spans WHERE activity != 'unknown' UNION SELECT host FROM totals
            WHERE busy + idle + booting + draining + stopping + off + failed + down + offline)""",
    ),
    (
        *(f"ALTER TABLE spans ADD COLUMN {name} REAL NOT NULL DEFAULT 0" for name in _WATTS_3),
        *(f"ALTER TABLE hosts ADD COLUMN {name} REAL DEFAULT 0" for name in _WATTS_3),
        *(f"ALTER TABLE totals ADD COLUMN {name} REAL DEFAULT 0" for name in _JOULES_3),
        *(f"ALTER TABLE series ADD COLUMN {name} REAL DEFAULT 0" for name in _JOULES_3),
        # A span with no activity holds amendments. Those of one local `hour` share a row if they
        # amend the same span, which began at `since` by the steady clock.
        "ALTER TABLE spans ADD COLUMN hour INTEGER",
        "ALTER TABLE spans ADD COLUMN since REAL",
        "CREATE UNIQUE INDEX amended ON spans (hour, since, host) WHERE hour IS NOT NULL",
        "ALTER TABLE totals ADD COLUMN shape BLOB",
        # The most that the row of `series` for all time has held before an amendment.
        "CREATE TABLE highest (step INTEGER PRIMARY KEY, joules REAL)",
        """CREATE TABLE sheds (
            name TEXT NOT NULL, group_name TEXT NOT NULL, start REAL NOT NULL, finish REAL NOT NULL,
            max_watts REAL, max_nodes INTEGER, seconds REAL, joules REAL, metered_joules REAL,
            peak_watts REAL, peak_nodes INTEGER, seconds_over REAL, met_at REAL,
            built_in_joules REAL, PRIMARY KEY (start, name))""",
        f"UPDATE spans SET built_in_watts = {_BUILT_IN_3} WHERE {_BUILT_IN_3}",
        f"UPDATE hosts SET built_in_watts = {_BUILT_IN_3} WHERE {_BUILT_IN_3}",
        # A total has no watts, so they are inferred from its energy and from its group's spans.
        # A node may also have had work while it was out of service, which leaves a range.
        f"""UPDATE totals SET built_in_joules = CASE
            WHEN abs({_WORK_3} - busy) < 0.001 THEN joules + always_on_joules
            WHEN {_WORK_3} - busy BETWEEN 0 AND 0.001
                + booting + draining + stopping + failed + down + offline + unknown
                AND group_name IN (
                    SELECT group_name FROM {_DRAWS_3} WHERE always_on_watts IN (205.4, 130.88))
                THEN joules + always_on_joules
            WHEN group_name IN (SELECT group_name FROM {_DRAWS_3} WHERE watts = 3)
                THEN min(3 * off, joules)
            ELSE 0 END""",
        # The series has no groups, so each step is given the share of the whole history.
        """UPDATE series SET built_in_joules = (joules + always_on_joules) * (
            SELECT coalesce(total(built_in) / total(whole), 0) FROM (
                SELECT built_in_joules AS built_in, joules + always_on_joules AS whole FROM totals
                UNION ALL SELECT built_in_watts * seconds, (watts + always_on_watts) * seconds
                FROM (
                    SELECT built_in_watts, watts, always_on_watts, finish - start AS seconds
                    FROM spans
                    UNION ALL SELECT built_in_watts, watts, always_on_watts, (
                        SELECT finish FROM runs WHERE NOT imported ORDER BY rowid DESC LIMIT 1
                    ) - since FROM hosts)))""",
    ),
    (
        *(f"ALTER TABLE spans ADD COLUMN {name} REAL NOT NULL DEFAULT 0" for name in _WATTS_4),
        *(f"ALTER TABLE hosts ADD COLUMN {name} REAL DEFAULT 0" for name in _WATTS_4),
        *(f"ALTER TABLE totals ADD COLUMN {name} REAL DEFAULT 0" for name in _FIGURES_4),
        *(f"ALTER TABLE series ADD COLUMN {name} REAL DEFAULT 0" for name in _FIGURES_4),
        # The hours of the two new energies. Null for a total with no dry run in it.
        "ALTER TABLE totals ADD COLUMN dry_run_shape BLOB",
        # A run also ends where a dry run begins or ends. Null in an older run, which recorded
        # neither a dry run nor the jobs that started.
        "ALTER TABLE runs ADD COLUMN dry_run INTEGER",
        # A row of the cluster's with no seconds is no wait, and only counts jobs that started.
        "ALTER TABLE waits ADD COLUMN started INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE wait_totals ADD COLUMN started INTEGER NOT NULL DEFAULT 0",
    ),
]
