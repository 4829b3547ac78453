"""Tests whether a server, and the way its bucket is set up, can be trusted with an archive.

It writes only under `scratch/`, removes what it wrote, and leaves no archive where there was none.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Literal

from s3store import names
from s3store.buckets import split_url
from s3store.buckets.base import Fetched, Missing, Refused, Rule, Transient
from s3store.buckets.conditions import BrokenConditions
from s3store.errors import S3StoreError, UnavailableError
from s3store.journal.engine import Engine

Status = Literal["ok", "warning", "failed", "skipped"]

_RACERS, _RACES, _RACE_SECONDS = 8, 20, 5
_RACE_BYTES = 64 * 1024  # A longer write widens the gap between a server's check and its store.
_SAMPLES = 5
_SLOW_SECONDS = 0.5
_LINK_SECONDS = 900
_ARCHIVE = ("heads/", "objects/", "marks/", "outputs/", "scopes/", names.ROOT_KEY)
_ANOTHER_SERVER = (
    "Writers would overwrite each other here. Use a server with atomic conditional writes, "
    "such as Amazon S3 or MinIO."
)
_LINK_FIX = (
    "`artifacts.url` needs presigned links. Check the region, this machine's clock, and that no "
    "bucket policy or proxy forbids them."
)


@dataclass(frozen=True, slots=True)
class Finding:
    """The result of one check: its name, how it went, what was seen, and what to do about it."""

    check: str
    status: Status
    detail: str
    fix: str = ""


@dataclass(frozen=True, slots=True)
class DoctorReport:
    """What `doctor` found at `url`, in the order of its checks."""

    url: str
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        """Whether no check failed. Warnings don't count."""
        return all(finding.status != "failed" for finding in self.findings)


def doctor(engine: Engine) -> DoctorReport:
    """Run every check. A server's failure is a finding, and is not raised."""
    return DoctorReport(str(engine.settings.url), list(_Examination(engine).findings()))


_Result = tuple[Status, str, str]
"""The status, detail and fix of a `Finding`."""


def _ok(detail: str) -> _Result:
    return "ok", detail, ""


def _run(check: str, test: Callable[[], _Result]) -> Finding:
    try:
        return Finding(check, *test())
    except Missing:
        return Finding(check, "failed", "An object that was just written could not be found.")
    except S3StoreError as error:
        return Finding(check, "failed", str(error))


class _Examination:
    """The checks of what the server does."""

    def __init__(self, engine: Engine) -> None:
        self._client, self._runtime = engine.client, engine.runtime
        self._setup = _Setup(engine)
        self._scratch = f"scratch/{self._runtime.token()}/"
        self._keys: list[str] = []

    def findings(self) -> Iterator[Finding]:
        yield (listing := _run("list", self._list))
        if listing.status == "failed":
            return
        if self._client.read_only:
            yield Finding("write", "skipped", "The archive was opened with read_only.")
            yield _run("link", self._link_without_writing)
        else:
            yield from self._by_writing()
        yield from self._setup.findings()

    def _by_writing(self) -> list[Finding]:
        try:
            if (write := _run("write", self._write)).status == "failed":
                return [write]
            findings = [
                write,
                _run("if-none-match", self._if_none_match),
                _run("if-match", self._if_match),
            ]
            if all(finding.status == "ok" for finding in findings):
                findings.append(_run("race", self._race))
            findings.append(_run("latency", self._latency))
            findings.append(_run("link", partial(self._link, self._keys[0])))
        finally:
            delete = _run("delete", self._delete)
        return [*findings, delete]

    def _list(self) -> _Result:
        self._client.page(self._scratch)
        return _ok("The bucket answers, and can be listed.")

    def _write(self) -> _Result:
        key, body = self._stored()
        if self._get(key).data != body or self._client.read(key, 2, 9) != body[2:9]:
            return "failed", "An object came back changed.", "Check any proxy before the server."
        if [entry.key for entry in self._client.objects(self._scratch)] != [key]:
            return "failed", "A listing misses a new object.", "Use a server that lists at once."
        return _ok("A new object can be read and listed at once.")

    def _if_none_match(self) -> _Result:
        key = self._key()
        if not self._swap(key, None):
            return "failed", "The server refuses to create an object that is new.", _ANOTHER_SERVER
        if self._swap(key, None):
            detail = "The server ignores If-None-Match: it replaced an object that had to be new."
            return "failed", detail, _ANOTHER_SERVER
        return _ok("A write that must create an object is refused if it exists.")

    def _if_match(self) -> _Result:
        key, _ = self._stored()
        with suppress(BrokenConditions):  # The steps below say in what way.
            self._client.conditions.examine(key)
        etag = self._get(key).etag
        if not self._swap(key, etag):
            return "failed", "The server refuses If-Match with the right ETag.", _ANOTHER_SERVER
        if self._swap(key, etag):
            detail = "The server ignores If-Match: it replaced an object that had since changed."
            return "failed", detail, _ANOTHER_SERVER
        quirk = " The server takes an ETag only with quotes." * self._client.conditions.quoted
        return _ok(f"A write on a stale ETag is refused.{quirk}")

    def _race(self) -> _Result:
        deadline, races = self._runtime.monotonic() + _RACE_SECONDS, 0
        while races < _RACES and (not races or self._runtime.monotonic() < deadline):
            key, etag = self._key(), None
            for _ in ("create", "replace"):
                racer = partial(self._swap, key, size=_RACE_BYTES)
                if (winners := sum(self._runtime.map(racer, [etag] * _RACERS))) != 1:
                    detail = f"{winners} of {_RACERS} racing writes won, where exactly one must."
                    return "failed", detail, _ANOTHER_SERVER
                etag, races = self._get(key).etag, races + 1
        return _ok(f"Exactly one of {_RACERS} writes won, in each of {races} races.")

    def _latency(self) -> _Result:
        keys = [self._key() for _ in range(_SAMPLES)]
        write = median(self._seconds(partial(self._swap, key, None)) for key in keys)
        read = median(self._seconds(partial(self._get, key)) for key in keys)
        detail = f"A small write takes {write * 1000:.1f} ms, and a read {read * 1000:.1f} ms."
        if max(write, read) > _SLOW_SECONDS:
            return "warning", detail, "Every save waits this long. Use a bucket near this machine."
        return _ok(detail)

    def _delete(self) -> _Result:
        stayed = self._client.delete(self._keys)
        if stayed or self._client.page(self._scratch).objects:
            reason = next(iter(stayed.values()), "they are still listed")
            fix = f"Allow s3:DeleteObject, and remove {self._scratch} by hand."
            return "failed", f"Test objects could not be deleted ({reason}).", fix
        return _ok("The test objects were deleted.")

    def _link(self, key: str) -> _Result:
        body = self._get(key).data
        try:
            fetched = self._client.follow(self._client.url(key, _LINK_SECONDS, "doctor.txt"))
        except S3StoreError as error:
            return "failed", f"A link could not be fetched. {_cause(error)}.", _LINK_FIX
        if fetched != body:
            return "failed", "A link gave something other than its object.", _LINK_FIX
        return _ok("A link downloads its object without credentials.")

    def _link_without_writing(self) -> _Result:
        if not self._client.page(names.ROOT_KEY, limit=1).objects:
            return "skipped", "There is no object to link to.", ""
        return self._link(names.ROOT_KEY)

    def _key(self) -> str:
        self._keys.append(f"{self._scratch}{len(self._keys)}")
        return self._keys[-1]

    def _stored(self) -> tuple[str, bytes]:
        key, body = self._key(), self._runtime.token().encode()
        self._client.put(key, body)
        return key, body

    def _get(self, key: str) -> Fetched:
        found = self._client.get(key, limit=2 * _RACE_BYTES)
        if found is None:
            raise Missing(key)
        return found

    def _swap(self, key: str, etag: str | None, size: int = 0) -> bool:
        """Whether a conditional write of unique bytes was accepted, even if a reply is lost."""
        body, in_doubt, cause = self._runtime.token().encode().ljust(size), False, ""
        for _ in self._client.attempts("writes", key):
            try:
                self._client.swap(key, body, etag)
                return True
            except Refused:
                return in_doubt and self._get(key).data == body
            except Transient as failure:
                in_doubt, cause = True, str(failure)
        raise UnavailableError(f"A conditional write got no answer: {cause}.")

    def _seconds(self, request: Callable[[], object]) -> float:
        start = self._runtime.monotonic()
        request()
        return self._runtime.monotonic() - start


class _Setup:
    """The checks of the bucket's own settings. One that cannot be read is a warning."""

    def __init__(self, engine: Engine) -> None:
        self._client = engine.client
        self._prefix = split_url(str(engine.settings.url))[1]
        self._rules: list[Rule] = []
        self._may_lock = True

    def findings(self) -> Iterator[Finding]:
        for check, test, permission in (
            ("lifecycle", self._lifecycle, "s3:GetLifecycleConfiguration"),
            ("versioning", self._versioning, "s3:GetBucketVersioning"),
            ("object-lock", self._object_lock, "s3:GetBucketObjectLockConfiguration"),
        ):
            try:
                yield Finding(check, *test())
            except S3StoreError as error:
                fix = (
                    f"Run this with credentials that allow {permission}, "
                    "or look at the bucket's settings."
                )
                yield Finding(check, "warning", f"Could not be checked. {_cause(error)}.", fix)

    def _lifecycle(self) -> _Result:
        self._rules = [rule for rule in self._client.lifecycle() if _reaches_archive(rule)]
        harm = [
            f"The rule {rule.name!r} "
            + ("deletes objects" if rule.deletes else "moves objects to cold storage")
            + " that records still need."
            for rule in self._rules
            if rule.deletes or rule.freezes
        ]
        if not harm:
            return _ok("No rule deletes the archive's objects or makes them unreadable.")
        fix = (
            "Remove the rule, or give it a prefix outside the archive. "
            "Expire records with `s3store retention set` and `s3store gc`."
        )
        return "failed", " ".join(harm), fix

    def _versioning(self) -> _Result:
        state = self._client.versioning()
        self._may_lock = state == "enabled"  # Object Lock needs it, and forbids suspending it.
        if state == "off":
            return _ok("Replaced objects are not kept.")
        expiring = [
            r for r in self._rules if r.deletes_old_versions and r.any_size and not r.prefix
        ]
        if any(not rule.spares_versions for rule in expiring):
            return _ok(f"Versioning is {state}, and old versions expire.")
        if expiring:
            detail = (
                f"The rule {expiring[0].name!r} spares old versions of each object "
                f"(NewerNoncurrentVersions is {expiring[0].spares_versions}), "
                "so deleted content stays."
            )
        elif state == "suspended":
            detail = (
                "Versioning is suspended, and no rule is known to expire old versions. "
                "What was written while it was enabled stays, even if it is deleted."
            )
        else:
            detail = (
                "The bucket is versioned, and no rule is known to expire old versions. Every write "
                "keeps a copy of a head, and deleted content stays."
            )
        cure = {
            "ID": "s3store-old-versions",
            "Status": "Enabled",
            "Filter": {"Prefix": self._prefix and f"{self._prefix}/"},
            "NoncurrentVersionExpiration": {"NoncurrentDays": 1},
            "Expiration": {"ExpiredObjectDeleteMarker": True},
        }
        return "warning", detail, f"Add this to the bucket's lifecycle rules: {json.dumps(cure)}"

    def _object_lock(self) -> _Result:
        lock = self._client.object_lock() if self._may_lock else "off"
        if lock == "off":
            return _ok("No object is locked against deletion.")
        which = "every new object" if lock == "by default" else "any object that someone locks"
        return (
            "warning",
            f"Object Lock keeps {which} until its lock ends, even if it is deleted or erased.",
            "If content must be erasable, use a bucket without Object Lock. "
            "Keep single records with `s3store hold`.",
        )


def _reaches_archive(rule: Rule) -> bool:
    return any(rule.prefix.startswith(part) or part.startswith(rule.prefix) for part in _ARCHIVE)


def _cause(error: S3StoreError) -> str:
    """The first sentence of an error, without its advice."""
    return str(error).partition(". ")[0].removesuffix(".")
