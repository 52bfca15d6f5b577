"""Resource quota sets.

In each set, the first rule whose filters match a job and a queue instance is the one that counts.
A filter in braces has a counter for each of its members; any other has one for all of them.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple, Optional

from clues.managers import plugin_io
from clues.managers.gridengine import config
from clues.managers.gridengine.config import Complex
from clues.managers.gridengine.groups import Memberships, any_known

_FILTER = re.compile(r"\b(name|users|projects|pes|queues|hosts) (\S+)")
_TERM = re.compile(r"([+-]?)(\$?)([\w.]+)(?:\*([\d.]+))?")


class QuotaScope(NamedTuple):
    """What the filters are matched against, under their names. "" is no project, or no PE."""

    users: str = ""
    projects: str = ""
    pes: str = ""
    queues: str = ""
    hosts: str = ""


class QuotaRule(NamedTuple):
    name: str  # SET/RULE, as qquota has it
    filters: dict[str, list[str]]
    expanded: frozenset[str]  # the filters that are in braces
    limits: dict[str, str]


class QuotaCounter(NamedTuple):
    rule: str
    resource: str
    scope: QuotaScope  # only the fields that the rule expands


class Quotas:
    def __init__(
        self,
        complexes: Mapping[str, Complex],
        groups: Memberships,
        values_of: Callable[[str], Mapping[str, str]],
    ) -> None:
        self._complexes, self._groups, self._values_of = complexes, groups, values_of
        self.sets = list(_enabled_sets())

    def limits(self, scope: QuotaScope) -> dict[QuotaCounter, float]:
        """The limits that surely bind a job in a queue instance."""
        found = {}
        for rule in filter(None, (self._first_match(rules, scope) for rules in self.sets)):
            for name, text in rule.limits.items():
                with suppress(KeyError, ValueError):  # such as $num_proc of a host never started
                    kind = self._kind(name)
                    found[_counter(rule, kind.name, scope)] = self._limit(kind, text, scope.hosts)
        return found

    def host_slots(self, host: str, queues: Mapping[str, float], cores: float) -> Optional[float]:
        """How many slots anyone may use in these queues together, if a quota for the host says.

        Rules that cover only some of the queues count if they keep the sum within the cores.
        """
        found = []
        for rules in self.sets:
            own: dict[str, float] = {}
            limits: dict[str, float] = {}
            for queue, slots in queues.items():
                rule = self._first_match(rules, QuotaScope(queues=queue, hosts=host))
                name = ""
                if rule and "hosts" in rule.filters and rule.expanded <= {"hosts"}:
                    with suppress(KeyError, ValueError):
                        limit = self._limit(self._kind("slots"), rule.limits["slots"], host)
                        name, limits[rule.name] = rule.name, limit
                own[name] = own.get(name, 0) + slots
            total = sum(min(n, limits.get(name, n)) for name, n in own.items())
            if limits and (len(own) == 1 or total <= cores):
                found.append(total)
        return min(found, default=None)

    def view_of(self, host: str) -> object:
        """Equal for two hosts that the quotas treat alike."""
        rules = [rule for rules in self.sets for rule in rules if "hosts" in rule.filters]
        values = self._values_of(host) if rules else {}
        named = (n for r in rules for t in r.limits.values() for n in re.findall(r"\$(\w+)", t))
        return (
            [self._passes("hosts", rule.filters["hosts"], host) for rule in rules],
            [values.get(name) for name in named],
            self._used_on_hosts.get(host),
        )

    def standing(self, user: str) -> object:
        """Equal for two users that the quotas treat alike."""
        rules = (rule for rules in self.sets for rule in rules if "users" in rule.filters)
        verdicts = [self._passes("users", rule.filters["users"], user) for rule in rules]
        return verdicts, user in self._users_with_usage and user

    @cached_property
    def _users_with_usage(self) -> set[str]:
        return {counter.scope.users for counter in self.used}

    @cached_property
    def _used_on_hosts(self) -> dict[str, list[object]]:
        found: dict[str, list[object]] = {}
        for (rule, resource, scope), amount in sorted(self.used.items()):
            found.setdefault(scope.hosts, []).append(
                (rule, resource, scope._replace(hosts=""), amount)
            )
        return found

    @cached_property
    def used(self) -> dict[QuotaCounter, float]:
        rules = {rule.name: rule for rules in self.sets for rule in rules}
        found: dict[QuotaCounter, float] = {}
        if not rules:
            return found
        for element in config.parse_xml(plugin_io.run("qquota", "-xml", "-u", "*")):
            scope = QuotaScope(*(element.findtext(f"{{*}}{key}", "") for key in QuotaScope._fields))
            for limit in element.iterfind("{*}limit"):
                with suppress(KeyError, ValueError):
                    kind = self._kind(limit.attrib["resource"])
                    counter = _counter(rules[element.attrib["name"]], kind.name, scope)
                    found[counter] = kind.amount(limit.attrib["value"])
        return found

    def _kind(self, name: str) -> Complex:
        kinds = (kind for kind in self._complexes.values() if kind.shortcut == name)
        return self._complexes.get(name) or next(kinds, None) or self._complexes[name]

    def _limit(self, kind: Complex, text: str, host: str) -> float:
        if "$" not in text:
            return kind.amount(text)
        values, total = self._values_of(host), 0.0
        for sign, variable, word, weight in _TERM.findall(text):
            total += config.number(values[word] if variable else word) * float(
                sign + (weight or "1")
            )
        return kind.amount(str(total))

    def _first_match(self, rules: list[QuotaRule], scope: QuotaScope) -> Optional[QuotaRule]:
        """None also if it cannot be told which rule counts, so that no job is held by a guess."""
        for rule in rules:
            verdicts = {self._passes(k, v, getattr(scope, k)) for k, v in rule.filters.items()}
            if False not in verdicts:
                return None if None in verdicts else rule
        return None

    def _passes(self, key: str, items: list[str], value: str) -> Optional[bool]:
        wanted = [self._is(key, item, value) for item in items if item[0] != "!"]
        barred = any_known(self._is(key, item[1:], value) for item in items if item[0] == "!")
        included = any_known(wanted) if wanted else True
        if barred or included is False:
            return False
        return None if barred is None else included

    def _is(self, key: str, item: str, value: str) -> Optional[bool]:
        if key == "users" and item.startswith("@"):
            return self._groups.on_list(value, item[1:]) if value else False
        if key == "hosts" and item.startswith("@"):
            with suppress(plugin_io.CommandError):  # a rule may name a group that does not exist
                return value in self._groups.hosts(item)
            return None
        if key == "hosts":
            names = value.lower(), value.lower().partition(".")[0]
            return any(fnmatchcase(name, item.lower()) for name in names)
        return (bool(value) or key == "users") and fnmatchcase(value, item)


def _counter(rule: QuotaRule, resource: str, scope: QuotaScope) -> QuotaCounter:
    own = QuotaScope(**{key: getattr(scope, key) for key in rule.expanded})
    return QuotaCounter(rule.name, resource, own)


def _enabled_sets() -> Iterator[list[QuotaRule]]:
    try:
        text = "\n".join(config.unwrapped(plugin_io.run("qconf", "-srqs")))
    except plugin_io.CommandError as error:
        if "no resource quota" in str(error).lower():
            return
        raise
    for block in re.findall(r"(?ms)^\{$(.*?)^\}$", text):
        name = re.search(r"(?m)^\s*name\s+(\S+)", block)
        if name and re.search(r"(?mi)^\s*enabled\s+true", block):
            lines = re.findall(r"(?m)^\s*limit\s+(.*?)\bto (\S+=.*)$", block.replace(", ", ","))
            yield [_rule(name[1], n, *line) for n, line in enumerate(lines, 1)]


def _rule(set_name: str, position: int, filters: str, limits: str) -> QuotaRule:
    words = dict(_FILTER.findall(filters))
    return QuotaRule(
        f"{set_name}/{words.pop('name', position)}",
        {key: config.listed(text.strip("{}")) for key, text in words.items()},
        frozenset(key for key, text in words.items() if text.startswith("{")),
        config.assignments(limits),
    )
