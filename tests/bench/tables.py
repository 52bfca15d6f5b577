"""Markdown tables, for the benchmarks of the simulator."""


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    print("|" + "---|" * len(cells))


def verdicts(targets):
    """Each is a measure, its value, "at most" or "at least", and a limit. Returns 1 on a miss."""
    heading("Measure", "Measured", "Limit", "")
    missed = False
    for what, value, side, limit in targets:
        met = value <= limit if side == "at most" else value >= limit
        missed |= not met
        row(what, f"{value:.3g}", f"{side} {limit}", "met" if met else "**missed**")
    return int(missed)
