"""Builds HTML in which every plain string is text, and wraps it in a self-contained page."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterable, Sequence
from hashlib import sha256
from html import escape
from pathlib import Path

from clues.base.text import plain


class Markup(str):
    """HTML that is safe as it stands. Any other string is escaped wherever it is put."""


def join(parts: Iterable[str]) -> Markup:
    return Markup("".join(p if isinstance(p, Markup) else escape(plain(p)) for p in parts))


def tag(name: str, /, *children: str, **attributes: object) -> Markup:
    """`tag("p", "a < b", class_="note")`. In attribute names `_` is `-`; None leaves one out."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(plain(str(value)))}"'
        for key, value in attributes.items()
        if value is not None
    )
    end = "" if name in ("meta", "link", "input") else f"{join(children)}</{name}>"
    return Markup(f"<{name}{written}>{end}")


def card(title: str, *children: str, **attributes: object) -> Markup:
    return tag("section", tag("h2", title), *children, **attributes)


def columns(*cards: str, **attributes: object) -> Markup:
    """Side by side where there is room."""
    return tag("div", *cards, class_="columns", **attributes)


def note(text: str) -> Markup:
    return tag("p", text, class_="note")


def tiles(figures: Iterable[tuple[str, str, str]], **attributes: object) -> Markup:
    """Headline figures, each a label, a value and a remark."""
    items = (
        tag("div", tag("dt", label), tag("dd", tag("b", value), tag("span", remark)))
        for label, value, remark in figures
    )
    return tag("dl", *items, class_="tiles", **attributes)


def table(heads: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> Markup:
    """Columns after the first `text_columns` are figures, and are set to the right."""

    def line(cell: str, values: Sequence[str]) -> Markup:
        cells = (
            tag(cell, value, class_="text" if column < text_columns else None)
            for column, value in enumerate(values)
        )
        return tag("tr", *cells)

    body = tag("tbody", *(line("td", row) for row in rows))
    return tag("div", tag("table", tag("thead", line("th", heads)), body), class_="scroll")


def style_sheet(extra: str = "") -> str:
    return Path(__file__).with_name("page.css").read_text(encoding="utf-8") + extra


def policy(style: str, script: str = "") -> str:
    """A Content-Security-Policy that allows this style and script, and nothing from elsewhere."""

    def source(text: str) -> str:
        return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"

    scripts = f"; script-src {source(script)}; connect-src 'self'" if script else ""
    fixed = "default-src 'none'; img-src data:; base-uri 'none'; form-action 'none'"
    return f"{fixed}; style-src {source(style)}{scripts}"


def page(title: str, subtitle: str, *body: str, style: str = "", script: str = "") -> str:
    """A whole document, to be written as UTF-8. `style` replaces `style_sheet()`."""
    style = style or style_sheet()
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy(style, script)),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title} - clues"),
        tag("link", rel="icon", href="data:,"),
        tag("style", Markup(style)),
    )
    header = tag("header", tag("h1", tag("span", "clues"), " ", title), tag("p", subtitle))
    code = tag("script", Markup(script)) if script else ""
    document = tag("html", head, tag("body", header, tag("main", *body), code), lang="en")
    return f"<!doctype html>\n{document}\n"
