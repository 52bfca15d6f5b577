"""Node specs: what a job asks of its nodes, as in `slots=4;queues=batch;mem>=32`."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from clues.base import nodelist
from clues.base.durations import parse_duration
from clues.base.errors import InputError
from clues.model import expressions
from clues.model.cache import MIB, Cache
from clues.model.expressions import list_items, parse_expression, read_number
from clues.model.host_list import HostList
from clues.model.jobs import JobFacts, NodeTest, Spec
from clues.model.nodes import Amounts

MAX_LENGTH = 65_536
MAX_TESTS_LENGTH = expressions.MAX_LENGTH  # tests run on every kind of node, so they stay short
MAX_NEEDS = 64
MAX_APART = 16
MAX_VNODES = 10_000_000
MIN_AMOUNT = 1e-6
MAX_AMOUNT = 1e18
LONGEST_REASON = 500

RESOURCE = re.compile(r"[A-Za-z0-9_.]+")

_CLAUSE = re.compile(r'(?:"[^"]*"|[^;])+')
_NAMED = re.compile(rf"({RESOURCE.pattern})\s*=([^=]*)")
_LISTS = ("keywords", "queues", "hostgroups")
_NEEDS = {"need_": "needs", "node_need_": "node_needs"}

_T = TypeVar("_T", bound=Hashable)


@dataclass(frozen=True)
class ListTest:
    """A node passes with all of the `keywords=`, or any of the `queues=` or `hostgroups=`."""

    attribute: str
    items: frozenset[str]
    names: frozenset[str] = field(compare=False, repr=False)

    @property
    def text(self) -> str:
        return f"{self.attribute}={','.join(sorted(self.items))}"

    @property
    def footprint(self) -> int:
        return 600 + 150 * len(self.items) + sum(map(len, self.items))

    def passes(self, attributes: Mapping[str, str]) -> bool:
        found = self.items.intersection(list_items(attributes.get(self.attribute, "")))
        return found == self.items if self.attribute == "keywords" else bool(found)


_specs: Cache[str, tuple[Spec, JobFacts]] = Cache(2 * MIB)
_meanings: Cache[tuple[str, str], Any] = Cache(2 * MIB)
# A cache for each type, so that a flood of new shapes does not push out the users.
_shared: defaultdict[type, Cache[Any, Any]] = defaultdict(lambda: Cache(2 * MIB))


def shared(value: _T, size: int) -> _T:
    """One object for all equal values of a type, while they are in the cache."""
    cache = _shared[type(value)]
    known: _T = cache.get(value) or cache.keep(value, value, size)
    return known


def parse_count(text: str, least: int = 0) -> int:
    """A number of vnodes, nodes or tasks."""
    number = read_number(text)
    if number is None or not least <= number <= MAX_VNODES or number % 1:
        raise InputError(f"{text[:40]!r} is not a whole number from {least} to {MAX_VNODES}")
    return int(number)


def parse_amount(text: str, least: float = 0) -> float:
    """Slots, or an amount of a resource."""
    number = read_number(text)
    if number is None or not least <= number <= MAX_AMOUNT:
        raise InputError(f"{text[:40]!r} is not a number from {least:g} to {MAX_AMOUNT:g}")
    return MIN_AMOUNT if 0 < number < MIN_AMOUNT else number


def parse_flag(text: str) -> bool:
    if text.lower() not in ("y", "yes", "true", "1", "n", "no", "false", "0"):
        raise InputError(f"{text[:40]!r} is neither y nor n")
    return text[0] in "yYtT1"


def _parse_time(text: str) -> float:
    time = read_number(text)
    if time is None or not 0 <= time < 1e11:
        raise InputError(f"{text[:40]!r} is not a time in epoch seconds")
    return time


def _distinct_items(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(list_items(text)))


def _parse_apart(text: str) -> tuple[str, ...]:
    names = _distinct_items(text)
    if len(names) > MAX_APART:
        raise InputError(f"more than {MAX_APART} names are given")
    return names


class _Key(NamedTuple):
    field: str  # of Spec or of JobFacts
    parse: Callable[[str], Hashable]


_KEYS = {
    "slots": _Key("slots", lambda text: parse_amount(text, MIN_AMOUNT)),
    "hostname": _Key("hostnames", HostList),
    "job_avoid": _Key("avoided", HostList),
    "job_exclusive": _Key("exclusive", parse_flag),
    "job_scatter": _Key("scatter", parse_flag),
    "job_min_nodes": _Key("min_nodes", parse_count),
    "job_max_nodes": _Key("max_nodes", parse_count),
    "job_pack": _Key("pack", parse_flag),
    "job_same": _Key("same", str),
    "job_same_keyword": _Key("same_keyword", _distinct_items),
    "job_apart": _Key("apart", _parse_apart),
    "job_not_before": _Key("not_before", parse_amount),
    "job_reservation": _Key("reservation", parse_flag),
    "job_user": _Key("user", str),
    "job_held_by": _Key("held_by", lambda text: text[:LONGEST_REASON]),
    "job_known_as": _Key("names", lambda text: tuple(text.split())),
    "job_expected_start": _Key("expected_start", _parse_time),
    "job_walltime": _Key("walltime", parse_duration),
    "job_nodes": _Key("nodes", lambda text: tuple(nodelist.expand(text))),
    "job_count": _Key("copies", lambda text: parse_count(text, 1)),
}


def parse_spec(text: str) -> tuple[Spec, JobFacts]:
    """An empty spec asks for one slot on any node."""
    known = _specs.get(text)
    if known is None:
        spec, facts = _parse(text)
        spec_size, facts_size = spec.footprint, facts.footprint
        known = shared(spec, spec_size), shared(facts, facts_size)
        _specs.keep(text, known, len(text) + spec_size + facts_size)
    return known


def with_fact(facts: JobFacts, clause: str) -> JobFacts:
    """The facts, and one more. It is one job's own, so it is kept out of the caches."""
    name, _, value = clause.partition("=")
    try:
        if len(value) > MAX_LENGTH:
            raise InputError(f"it is longer than {MAX_LENGTH} characters")
        changed: dict[str, Any] = {_KEYS[name].field: _KEYS[name].parse(value.strip())}
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    return facts._replace(**changed)


def _parse(text: str) -> tuple[Spec, JobFacts]:
    if len(text) > MAX_LENGTH:
        raise InputError(f"the spec is longer than {MAX_LENGTH} characters")
    fields: dict[str, Any] = {}
    tests: dict[str, NodeTest] = {}
    tests_length = 0
    for (name, _), (number, value) in _clauses(text).items():
        try:
            if name in _KEYS:
                fields[_KEYS[name].field] = _cached(name, value)
            elif name and name not in _LISTS:
                _add_need(fields, name, value)
            else:
                tests_length += len(value)
                if tests_length > MAX_TESTS_LENGTH:
                    raise InputError(f"the tests are longer than {MAX_TESTS_LENGTH} characters")
                if value.strip(", ") or not name:
                    test = _cached(name, value)
                    tests[test.text] = test
        except InputError as error:
            label = f" ({name[:40]}=)" if name else ""
            raise InputError(f"clause {number}{label} of the spec: {error}") from None
    if sum(getattr(test, "values", 0) for test in tests.values()) > expressions.MAX_VALUES:
        raise InputError(f"the spec's expressions hold more than {expressions.MAX_VALUES} values")
    facts = JobFacts(**{name: fields.pop(name) for name in JobFacts._fields if name in fields})
    in_order = tuple(tests[text] for text in sorted(tests))
    spec = Spec(tests=shared(in_order, sum(test.footprint for test in in_order)), **fields)
    if spec.min_nodes > spec.max_nodes > 0:
        raise InputError("job_min_nodes is above job_max_nodes in the spec")
    return spec, facts


def _clauses(text: str) -> dict[tuple[str, str], tuple[int, str]]:
    """The number and value of each clause, by its name or else its text. The last one wins."""
    clauses = {}
    for number, clause in enumerate(_CLAUSE.findall(text) if '"' in text else text.split(";"), 1):
        clause = clause.strip()
        named = _NAMED.fullmatch(clause)
        if clause.startswith("job_held_by="):  # a manager's own words may hold a "="
            clauses["job_held_by", ""] = number, clause.partition("=")[2].strip()
        elif named and _is_named(named[1], named[2]):
            clauses[named[1], ""] = number, named[2].strip()
        elif clause:
            clauses["", clause] = number, clause
    return clauses


def _is_named(name: str, value: str) -> bool:
    if name in _LISTS or name == "hostname":
        return '"' not in value  # hostname="n1" compares the attribute with a text
    return name == "slots" or name.startswith(("job_", *_NEEDS))


def _cached(name: str, value: str) -> Any:
    """The meaning of one clause. Specs that differ elsewhere share it."""
    known = _meanings.get((name, value))
    if known is not None:
        return known
    if name in _KEYS:
        known = _KEYS[name].parse(value)
    elif not name:
        known = parse_expression(value)
    elif "|" in value:
        raise InputError('a list is separated by commas; for either keyword, has("a") | has("b")')
    else:
        known = ListTest(name, frozenset(list_items(value)), frozenset([name]))
    size = 70 * len(known) + sum(map(len, known)) if isinstance(known, tuple) else 0
    size += 300 + 2 * len(value) + getattr(known, "footprint", 0)
    return _meanings.keep((name, value), known, size)


def _add_need(fields: dict[str, Any], name: str, value: str) -> None:
    prefix = next((prefix for prefix in _NEEDS if name.startswith(prefix)), "")
    if not prefix:
        known = ", ".join(key for key in _KEYS if key.startswith("job_"))
        raise InputError(f"not one of {known}")
    resource, amount = name[len(prefix) :], parse_amount(value)
    if resource in ("", "slots"):
        raise InputError("expected the name of a resource other than slots, as in need_mem=")
    needs: Amounts = fields.get(_NEEDS[prefix], ())
    if len(needs) >= MAX_NEEDS:
        raise InputError(f"more than {MAX_NEEDS} resources are needed")
    if amount:
        fields[_NEEDS[prefix]] = tuple(sorted([*needs, (shared(resource, len(name)), amount)]))


def describe(spec: Spec) -> str:
    """The spec as it would be written, without the clauses that have their default."""
    default = Spec()
    clauses = [f"slots={_written(spec.slots)}"]
    for prefix, name in _NEEDS.items():
        clauses += [f"{prefix}{what}={_written(amount)}" for what, amount in getattr(spec, name)]
    clauses += [test.text for test in spec.tests]
    for name, key in _KEYS.items():
        value = getattr(spec, key.field, None)
        if name != "slots" and value != getattr(default, key.field, None):
            clauses.append(f"{name}={_written(value)}")
    return ";".join(clauses)


def _written(value: object) -> str:
    if isinstance(value, Set):
        return nodelist.fold(value)
    if isinstance(value, tuple):
        return ",".join(value)
    return "y" if value is True else str(value).removesuffix(".0")
