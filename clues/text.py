"""Keeps text from users, jobs and nodes from acting on whatever shows it."""


def plain(text: str) -> str:
    """The text on one line, with control and invisible characters spelled out, as in `\\x1b`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def spreadsheet_cell(text: str) -> str:
    """The text as a CSV field that no spreadsheet takes for a formula."""
    text = plain(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
