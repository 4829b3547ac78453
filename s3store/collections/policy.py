"""The rules of a retention policy, as people give them and as they are stored."""

import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields
from datetime import timedelta
from typing import Annotated, Any, NotRequired, TypedDict

from pydantic import Field

from s3store import names, units
from s3store.collections import kinds
from s3store.errors import InvalidValueError
from s3store.journal.forms import Fields
from s3store.journal.view import View

Age = timedelta | str | None
TRASH_PERIOD = timedelta(days=7)


class PolicyChanges(TypedDict, total=False):
    """The keywords of `retention.set`. `Policy` describes them."""

    runs: Age
    unfinished_runs: Age
    plans: Age
    checkpoints: Age
    conversations: Age
    outputs: Age
    keep_checkpoints: int | str | None
    trash: Age


@dataclass(frozen=True, slots=True)
class Policy:
    """How long each kind of record is kept after its last write. None is for ever.

    Attributes:
        runs: The age limit of finished runs.
        unfinished_runs: The age limit of other runs, and of threads that wait for an approval.
        plans: The age limit of plans. One that a kept run links to stays.
        checkpoints: The age limit of whole checkpoint threads.
        conversations: The age limit of conversations, with all that they own.
        outputs: The age limit of the outputs that no conversation owns.
        keep_checkpoints: How many of its last checkpoints each namespace of a thread keeps. None is
            all.
        trash: How long what `gc` expires or prunes stays in the trash. None is no trash at all.
    """

    runs: timedelta | None = None
    unfinished_runs: timedelta | None = None
    plans: timedelta | None = None
    checkpoints: timedelta | None = None
    conversations: timedelta | None = None
    outputs: timedelta | None = None
    keep_checkpoints: int | None = None
    trash: timedelta | None = TRASH_PERIOD


KEEP_ALL = Policy(trash=timedelta.max)
"""What applies in place of a policy that cannot be read."""


_LONGEST = timedelta.max.total_seconds()
_Seconds = Annotated[float, Field(ge=1e-6, le=_LONGEST)]


class PolicyFacts(Fields):
    """The stored form of a policy."""

    runs: _Seconds | None
    unfinished_runs: _Seconds | None
    plans: _Seconds | None
    checkpoints: _Seconds | None
    conversations: _Seconds | None
    outputs: _Seconds | None
    keep_checkpoints: Annotated[int, Field(ge=1)] | None
    trash: NotRequired[_Seconds | None]


@kinds.register
class PolicyKind(kinds.JournalKind):
    """A scope's own retention policy, which is one record whose facts are the rules."""

    folder, name, plural = "retention", "policy", "policies"
    facts = PolicyFacts


def policy_address(scope: names.Scope) -> names.Address:
    """Where the scope's own policy lives."""
    return scope.address(PolicyKind.folder, "policy")


def stored_policy(view: View) -> Policy | None:
    """The policy in this head, if there is one."""
    return from_facts(view.facts) if view.facts else None


def to_facts(policy: Policy) -> dict[str, Any]:
    """The policy as it is stored."""
    return {
        name: value.total_seconds() if isinstance(value, timedelta) else value
        for name, value in asdict(policy).items()
    }


def from_facts(facts: Mapping[str, Any]) -> Policy:
    """The policy that `to_facts` stored. One that 0.1.0 stored gets the default trash."""
    stored = {field.name: facts[field.name] for field in fields(Policy) if field.name in facts}
    keep = stored.pop("keep_checkpoints")
    ages = {name: age and _duration(age) for name, age in stored.items()}
    return Policy(**ages, keep_checkpoints=keep)


def _duration(seconds: float) -> timedelta:
    """The duration of so many seconds, capped because the longest one rounds up as a float."""
    return timedelta(seconds=seconds) if seconds < _LONGEST else timedelta.max


def checked(changes: Mapping[str, Any]) -> dict[str, Any]:
    """The rules that a user gave, parsed. Raises `InvalidValueError` for a wrong one."""
    rules = [field.name for field in fields(Policy)]
    parsed: dict[str, Any] = {}
    for name, value in changes.items():
        if name not in rules:
            raise InvalidValueError(f"A policy has no {name!r}. It has {', '.join(rules)}.")
        try:
            parse = _PARSERS.get(name, units.parse_duration)
            parsed[name] = None if value is None else parse(value)
        except InvalidValueError as error:
            raise InvalidValueError(f"{name}: {error}") from None
    return parsed


def _parse_count(value: object) -> int | None:
    text = str(value).strip().lower()
    if text in ("all", "never"):
        return None
    if not re.fullmatch(r"[0-9]{1,15}", text) or int(text) < 1:
        raise InvalidValueError(f"Give a whole number from 1, or 'all', not {value!r:.40}.")
    return int(text)


def _parse_period(value: timedelta | str) -> timedelta | None:
    if (text := str(value).strip().lower()) == "never":  # No trash, or one that is never emptied?
        raise InvalidValueError("Give how long to keep the trash, such as 7d, or 'off' for none.")
    return None if text == "off" else units.parse_duration(value)


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "keep_checkpoints": _parse_count,
    "trash": _parse_period,
}
