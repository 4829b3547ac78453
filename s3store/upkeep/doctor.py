"""Tests whether a server, and the way its bucket is set up, can be trusted with an archive.

It writes only under `scratch/`, removes what it wrote, and leaves no archive where there was none.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Literal

from s3store import names
from s3store.buckets.base import Fetched, Missing, Refused, Rule, Transient
from s3store.errors import S3StoreError, UnavailableError
from s3store.journal.engine import Engine

Status = Literal["ok", "warning", "failed", "skipped"]

_RACERS, _RACES, _RACE_SECONDS = 8, 20, 5
_RACE_BYTES = 64 * 1024  # A longer write widens the gap between a server's check and its store.
_SAMPLES = 5
_SLOW_SECONDS = 0.5
_ARCHIVE = ("heads/", "objects/", "marks/", "outputs/", "scopes/", names.ROOT_KEY)
_ANOTHER_SERVER = (
    "Writers would overwrite each other here. Use a server with atomic conditional writes, "
    "such as Amazon S3 or MinIO."
)


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    status: Status
    detail: str
    fix: str = ""


@dataclass(frozen=True, slots=True)
class DoctorReport:
    url: str
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        """Whether no check failed. Warnings don't count."""
        return all(finding.status != "failed" for finding in self.findings)


def doctor(engine: Engine) -> DoctorReport:
    """Run every check. A server's failure is a finding, and is not raised."""
    return DoctorReport(str(engine.settings.url), list(_Examination(engine).findings()))


_Verdict = tuple[Status, str, str]


def _ok(detail: str) -> _Verdict:
    return "ok", detail, ""


def _run(check: str, test: Callable[[], _Verdict]) -> Finding:
    try:
        return Finding(check, *test())
    except Missing:
        return Finding(check, "failed", "An object that was just written could not be found.")
    except S3StoreError as error:
        return Finding(check, "failed", str(error))


class _Examination:
    def __init__(self, engine: Engine) -> None:
        self._client, self._runtime = engine.client, engine.runtime
        self._url = str(engine.settings.url)
        self._scratch = f"scratch/{self._runtime.token()}/"
        self._keys: list[str] = []

    def findings(self) -> Iterator[Finding]:
        yield (listing := _run("list", self._list))
        if listing.status == "failed":
            return
        if self._client.read_only:
            yield Finding("write", "skipped", "The archive was opened with read_only.")
        else:
            yield from self._by_writing()
        yield from self._setup()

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
        finally:
            delete = _run("delete", self._delete)
        return [*findings, delete]

    def _list(self) -> _Verdict:
        self._client.page(self._scratch)
        return _ok("The bucket answers, and can be listed.")

    def _write(self) -> _Verdict:
        key, body = self._stored()
        if self._get(key).data != body or self._client.read(key, 2, 9) != body[2:9]:
            return "failed", "An object came back changed.", "Check any proxy before the server."
        if [entry.key for entry in self._client.objects(self._scratch)] != [key]:
            return "failed", "A listing misses a new object.", "Use a server that lists at once."
        return _ok("A new object can be read and listed at once.")

    def _if_none_match(self) -> _Verdict:
        key = self._key()
        if not self._swap(key, None):
            return "failed", "The server refuses to create an object that is new.", _ANOTHER_SERVER
        if self._swap(key, None):
            detail = "The server ignores If-None-Match: it replaced an object that had to be new."
            return "failed", detail, _ANOTHER_SERVER
        return _ok("A write that must create an object is refused if it exists.")

    def _if_match(self) -> _Verdict:
        key, _ = self._stored()
        etag = self._get(key).etag
        if not self._swap(key, etag):
            return "failed", "The server refuses If-Match with the right ETag.", _ANOTHER_SERVER
        if self._swap(key, etag):
            detail = "The server ignores If-Match: it replaced an object that had since changed."
            return "failed", detail, _ANOTHER_SERVER
        return _ok("A write on a stale ETag is refused.")

    def _race(self) -> _Verdict:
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

    def _latency(self) -> _Verdict:
        keys = [self._key() for _ in range(_SAMPLES)]
        write = median(self._seconds(partial(self._swap, key, None)) for key in keys)
        read = median(self._seconds(partial(self._get, key)) for key in keys)
        detail = f"A small write takes {write * 1000:.1f} ms, and a read {read * 1000:.1f} ms."
        if max(write, read) > _SLOW_SECONDS:
            return "warning", detail, "Every save waits this long. Use a bucket near this machine."
        return _ok(detail)

    def _delete(self) -> _Verdict:
        stayed = self._client.delete(self._keys)
        if stayed or self._client.page(self._scratch).objects:
            reason = next(iter(stayed.values()), "they are still listed")
            fix = f"Allow s3:DeleteObject, and remove {self._scratch} by hand."
            return "failed", f"Test objects could not be deleted ({reason}).", fix
        return _ok("The test objects were deleted.")

    def _setup(self) -> Iterator[Finding]:
        rules = []
        try:
            rules = [rule for rule in self._client.lifecycle() if _reaches_archive(rule)]
            yield Finding("lifecycle", *_lifecycle(rules))
        except S3StoreError as error:
            yield _unknown("lifecycle", error, "s3:GetLifecycleConfiguration")
        try:
            yield Finding("versioning", *self._versioning(rules))
        except S3StoreError as error:
            yield _unknown("versioning", error, "s3:GetBucketVersioning")

    def _versioning(self, rules: list[Rule]) -> _Verdict:
        if not self._client.is_versioned():
            return _ok("Replaced objects are not kept.")
        if any(rule.deletes_old_versions and rule.any_size and not rule.prefix for rule in rules):
            return _ok("The bucket is versioned, and old versions expire.")
        prefix = self._url.removeprefix("s3://").partition("/")[2]
        rule = {
            "ID": "s3store-old-versions",
            "Status": "Enabled",
            "Filter": {"Prefix": prefix and f"{prefix}/"},
            "NoncurrentVersionExpiration": {"NoncurrentDays": 1},
            "Expiration": {"ExpiredObjectDeleteMarker": True},
        }
        return (
            "warning",
            "The bucket is versioned, and no rule is known to expire old versions. Every write "
            "keeps a copy of a head, and deleted content stays.",
            f"Add this to the bucket's lifecycle rules: {json.dumps(rule)}",
        )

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
        for _ in self._runtime.attempts(self._client.timeout):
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


def _reaches_archive(rule: Rule) -> bool:
    return any(rule.prefix.startswith(part) or part.startswith(rule.prefix) for part in _ARCHIVE)


def _lifecycle(rules: list[Rule]) -> _Verdict:
    harm = [
        f"The rule {rule.name!r} "
        + ("deletes objects" if rule.deletes else "moves objects to cold storage")
        + " that records still need."
        for rule in rules
        if rule.deletes or rule.freezes
    ]
    if not harm:
        return _ok("No rule deletes the archive's objects or makes them unreadable.")
    fix = (
        "Remove the rule, or give it a prefix outside the archive. "
        "Expire records with `s3store retention set` and `s3store gc`."
    )
    return "failed", " ".join(harm), fix


def _unknown(check: str, error: S3StoreError, permission: str) -> Finding:
    cause = str(error).partition(". ")[0].removesuffix(".")
    fix = f"Run this with credentials that allow {permission}, or look at the bucket's settings."
    return Finding(check, "warning", f"Could not be checked. {cause}.", fix)
