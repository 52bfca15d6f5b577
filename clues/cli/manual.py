"""Makes the man page and the bash completion from the parser.

After changing a verb, run `python3 -m clues.cli.manual` to write both into conf/.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from clues import __version__, share_dir
from clues.cli.main import build_parser, subparsers

_PATHS = ("FILE", "DIR", "LOG")

_COMPLETION = """\
# bash completion for clues. Made by `python3 -m clues.cli.manual`; do not edit.

_clues() {
    local current=${COMP_WORDS[COMP_CWORD]} command=clues option= word words= takes=
    local -a config=()
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        [[ $option == -c || $option == --config ]] && config=(-c "$word")
        if [[ -z $option ]]; then
            case "$command $word" in
                %(commands)s) command+=" $word" ;;
            esac
        fi
        option=
        case "$command $word" in
            %(valued)s) option=$word ;;
        esac
    done
    case "$command${option:+ $option}" in
%(cases)s
    esac
    [[ $current == -* ]] && takes=
    case $takes in
        path)
            compopt -o filenames 2>/dev/null
            mapfile -t COMPREPLY < <(compgen -f -- "$current") ;;
        node)
            # Names stay out of compgen -W, which would expand them.
            COMPREPLY=()
            while read -r word; do
                [[ $word == "$current"* ]] && COMPREPLY+=("$word")
            done < <(timeout 2 "${COMP_WORDS[0]}" "${config[@]}" status --json 2>/dev/null |
                sed -n '/^  "nodes"/,/^  ]/s/^ *"name": "\\([A-Za-z0-9_.-]*\\)",*$/\\1/p') ;;
        *) mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current") ;;
    esac
}
complete -F _clues clues
"""

_MAN_END = r"""
.SH ENVIRONMENT
.TP
.B CLUES_CONFIG
The configuration file, unless \fB\-c\fR names one.
.TP
.B CLUES_URL
The daemon's address, in place of the one in the configuration.
.TP
.B NO_COLOR
If not empty, no colour is used.
.SH FILES
.TP
.I /etc/clues/clues.conf
The configuration. \fBclues files clues.conf\fR prints a commented example.
.TP
.I /var/lib/clues
The state, the history and the admin's token.
"""


def commands(
    parser: argparse.ArgumentParser, name: str = "clues", summary: str = ""
) -> Iterator[tuple[str, str, argparse.ArgumentParser]]:
    """Each command's words, summary and parser, from `clues` itself to `clues user add`."""
    yield name, parser.description or summary, parser
    summaries = {
        choice.dest: choice.help or ""
        for action in parser._actions
        if isinstance(action, argparse._SubParsersAction)
        for choice in action._choices_actions
    }
    for verb, text in summaries.items():  # a verb with no summary is not advertised
        yield from commands(subparsers(parser)[verb], f"{name} {verb}", text)


def arguments(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    return [
        action
        for action in parser._actions
        if action.help != argparse.SUPPRESS and not isinstance(action, argparse._SubParsersAction)
    ]


def _value(action: argparse.Action) -> str:
    if action.nargs == 0:
        return ""
    return str(action.metavar or "|".join(action.choices or ()) or action.dest.upper())


def _takes(action: argparse.Action) -> str:
    value = _value(action)
    if value in _PATHS:
        return "path"
    return "node" if value.startswith("NODE") else ""


def completion() -> str:
    names, valued, cases = [], [], []

    def case(pattern: str, words: list[str], takes: str) -> None:
        cases.append(f'        "{pattern}") words="{" ".join(words)}" takes={takes} ;;')

    every = {name: parser for name, _, parser in commands(build_parser())}
    for name, parser in every.items():
        names.append(f'"{name}"')
        words, takes = [verb for verb in subparsers(parser) if f"{name} {verb}" in every], ""
        for action in arguments(parser):
            words += [flag for flag in action.option_strings if flag.startswith("--")]
            if not action.option_strings:
                words += action.choices or ()
                takes = takes or _takes(action)
            elif action.nargs != 0 and action.dest != "config":
                for flag in action.option_strings:
                    valued.append(f'"{name} {flag}"')
                    case(f"{name} {flag}", list(action.choices or ()), _takes(action))
        case(name, words, takes)
    config = '*" -c" | *" --config"'
    cases.append(f"        {config}) takes=path ;;")
    return _COMPLETION % {
        "commands": " | \\\n                ".join(names[1:]),
        "valued": " | \\\n            ".join([config, *valued]),
        "cases": "\n".join(cases),
    }


def _roff(text: str) -> str:
    return "\\&" + " ".join(text.split()).replace("\\", "\\e").replace("-", "\\-")


def _described(action: argparse.Action) -> list[str]:
    term = f"{', '.join(action.option_strings)} {_value(action)}"
    return [".TP", f".B {_roff(term)}", _roff((action.help or "") % vars(action))]


def man_page() -> str:
    root = build_parser()
    lines = [
        '.\\" Made by `python3 -m clues.cli.manual`; do not edit.',
        f'.TH CLUES 1 "" "clues {__version__}" "User Commands"',
        ".SH NAME",
        "clues \\- a power manager for clusters",
        ".SH SYNOPSIS",
        ".B clues",
        "[\\-c FILE] VERB [ARGUMENT ...]",
        ".SH DESCRIPTION",
        _roff(root.description or ""),
        ".SH OPTIONS",
        *(line for action in arguments(root) for line in _described(action)),
        ".SH VERBS",
    ]
    for name, summary, parser in list(commands(root))[1:]:
        own = [action for action in arguments(parser) if action.dest not in ("help", "config")]
        forms = {"?": "[{}]", "*": "[{} ...]", "+": "{} ..."}
        operands = [
            forms.get(str(action.nargs), "{}").format(_value(action))
            for action in own
            if not action.option_strings
        ]
        if parser.usage:
            operands = [parser.usage.removeprefix("%(prog)s ")]
        lines += [f".SS {_roff(' '.join([name, *operands]))}", _roff(summary)]
        lines += [line for action in own if action.help for line in _described(action)]
    lines += [".SH EXIT STATUS", _roff((root.epilog or "").partition(": ")[2])]
    return "\n".join(lines) + _MAN_END


MADE = {"clues.1": man_page, "clues.bash": completion}

if __name__ == "__main__":
    for file_name, make in MADE.items():
        (share_dir() / "conf" / file_name).write_text(make(), encoding="utf-8")
