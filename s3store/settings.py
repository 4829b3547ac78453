"""Settings, from keywords, `S3STORE_*` variables, `s3store.toml` and `pyproject.toml`."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, ValidationInfo
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from s3store.errors import ConfigError
from s3store.units import format_size, parse_duration, parse_size

_MIB, _GIB = 2**20, 2**30
_NO_CREDENTIALS = "It must not hold credentials. Use an AWS profile or the AWS_* variables."
_ENCRYPTIONS = ("AES256", "aws:kms", "aws:kms:dsse")
# Kubernetes gives each pod such variables for a Service named s3store, s3store-ui or the like.
_KUBERNETES = re.compile(
    r"S3STORE_(PORT=|(\w+_)?(SERVICE_HOST=|SERVICE_PORT(_\w+)?=|PORT=(tcp|udp|sctp)://"
    r"|PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?=))"
)


def _location(value: Any) -> Any:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    # An @ may stand in a prefix or a folder's name; a secret key may hold a slash.
    if isinstance(value, str) and re.match(
        r"(?i)\s*(?!file:|s3://arn:aws)\w+://[^/:]*(:.*)?@", value
    ):
        raise ValueError(_NO_CREDENTIALS)
    return value


def _endpoint(value: str) -> str:
    if "@" in value:
        raise ValueError(_NO_CREDENTIALS)
    if not re.fullmatch(r"(?i)https?://[^\s/]\S*", value):
        raise ValueError("It must be a URL that starts with http:// or https://.")
    return value


def _encryption(value: str, others: ValidationInfo) -> str:
    kind = next((kind for kind in _ENCRYPTIONS if kind.lower() == value.lower()), None)
    if kind is None:
        raise ValueError(f"It must be one of {', '.join(_ENCRYPTIONS)}.")
    if kind == "AES256" and others.data.get("kms_key_id"):
        raise ValueError("AES256 uses the server's own keys, so it cannot go with kms_key_id.")
    return kind


def _size(least: int, most: int | None = None) -> BeforeValidator:
    def check(value: Any) -> int:
        size = parse_size(value)
        if size < least:
            raise ValueError(f"It must be at least {format_size(least)}.")
        if most is not None and size > most:
            raise ValueError(f"It can be at most {format_size(most)}.")
        return size

    return BeforeValidator(check)


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("It must be a number.")
    return value


def _seconds(value: Any) -> Any:
    if not isinstance(value, str | timedelta):
        return _number(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    try:
        # A number of seconds may be zero, unlike a duration.
        return float(value.strip().removesuffix("s"))
    except ValueError:
        if duration := parse_duration(value):
            return duration.total_seconds()
        raise ValueError("It must be a number of seconds, or a duration such as 2 min.") from None


_Text = Annotated[str, Field(min_length=1)]
_Location = Annotated[_Text, BeforeValidator(_location)]
_Seconds = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_seconds)]


class Settings(BaseSettings):
    """The settings of an open archive, as `archive.settings`. They never hold a secret.

    Give them to `s3store.open` as keywords, or set `S3STORE_*` variables or `s3store.toml`. A size
    may be text such as "10 MiB", and a time is in seconds, or text such as "2 min".

    Attributes:
        url: Where the archive is: `s3://bucket/prefix`, a folder or `memory://`.
        endpoint_url: The address of an S3-compatible server, if it is not Amazon's.
        region: The bucket's region.
        profile: The AWS profile that has the credentials.
        kms_key_id: The key for SSE-KMS.
        encryption: What each write asks for: `AES256`, `aws:kms` or `aws:kms:dsse`.
        requester_pays: Whether to agree to pay, as a Requester Pays bucket demands.
        artifact_store: Where the agent tools keep artifacts, if not at `url`.
        artifact_max_bytes: The size of the largest artifact.
        artifact_max_count: The most artifacts in a conversation.
        workspace_max_bytes: The most bytes in a workspace's present files.
        workspace_max_files: The most files and links in a workspace.
        record_max_bytes: The size of the largest value, such as one message or checkpoint.
        output_max_bytes: The size of the largest output.
        cache_bytes: The size of the cache in memory.
        lease_seconds: How long a lease lasts unless it is renewed.
        lease_wait: How long to wait for a lease, by default.
        timeout: How long a call retries through an outage.
        request_timeout: How long one request may wait for the server.
        conflict_timeout: How long a write retries against other writers.
        read_only: Whether to refuse every write.
    """

    model_config = SettingsConfigDict(
        frozen=True, extra="forbid", str_strip_whitespace=True, hide_input_in_errors=True
    )

    url: _Location | None = None
    endpoint_url: Annotated[str, AfterValidator(_endpoint)] | None = None
    region: _Text | None = None
    profile: _Text | None = None
    kms_key_id: _Text | None = None
    encryption: Annotated[str, AfterValidator(_encryption)] | None = None
    requester_pays: bool = False
    artifact_store: _Location | None = None
    artifact_max_bytes: Annotated[int, _size(1, 50 * _GIB)] = 10 * _MIB
    artifact_max_count: Annotated[int, Field(gt=0), BeforeValidator(_number)] = 200
    workspace_max_bytes: Annotated[int, _size(1, 50 * _GIB)] = 2 * _GIB
    workspace_max_files: Annotated[int, Field(gt=0), BeforeValidator(_number)] = 100_000
    record_max_bytes: Annotated[int, _size(1, 256 * _MIB)] = 64 * _MIB
    output_max_bytes: Annotated[int, _size(1, 50 * _GIB)] = _GIB
    cache_bytes: Annotated[int, _size(0)] = 128 * _MIB
    lease_seconds: _Seconds = Field(30.0, gt=0)
    lease_wait: _Seconds = Field(60.0, ge=0)
    timeout: _Seconds = Field(30.0, ge=0)
    request_timeout: _Seconds = Field(20.0, gt=0)
    conflict_timeout: _Seconds = Field(120.0, ge=0)
    read_only: bool = False

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Take keywords only: pydantic's other sources would pass over a misspelt variable."""
        return (init_settings,)


def load(**overrides: Any) -> Settings:
    """The settings in force here. An override of None is ignored. Raises ConfigError."""
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for source, prefix, entries in _sources(overrides):
        given: dict[str, str] = {}
        for key, value in entries.items():
            name = key.strip().lower().replace("-", "_").removeprefix(prefix.lower())
            if name not in Settings.model_fields:
                raise ConfigError(f"Unknown setting {key!r} in {source}. {_hint(name, prefix)}")
            if value is None:
                continue
            if name in given and values[name] != value:
                raise ConfigError(f"{given[name]!r} and {key!r} in {source} disagree. Keep one.")
            given[name], values[name], origins[name] = key, value, f"{key} in {source}"
    try:
        return Settings(**values)
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ").rstrip(".")
    # Raised out here, so that it carries no context with the value in it.
    raise ConfigError(f"Bad setting {origins[str(first['loc'][0])]}: {reason}.")


def _hint(name: str, prefix: str) -> str:
    if name in ("tool", "s3store"):
        return "Put the settings at the top level, under no [heading]."
    if re.search("secret|password|token|access_key", name):
        return "Credentials come from an AWS profile or the AWS_* variables."
    names = list(Settings.model_fields)
    near = difflib.get_close_matches(name, names, n=1)
    if not near:
        return f"The settings are {', '.join(names)}."
    return f"Did you mean {prefix + near[0].upper() if prefix else near[0]}?"


def _sources(overrides: dict[str, Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each source's name, the prefix of its keys and its entries, the weakest first."""
    yield "[tool.s3store] of pyproject.toml", "", _table("pyproject.toml", "tool", "s3store")
    yield "s3store.toml", "", _table("s3store.toml")
    variables = {
        key: value.strip()
        for key, value in os.environ.items()
        if re.match("(?i)S3STORE_(?!TEST_)", key)
        and value.strip()
        and not _KUBERNETES.match(f"{key}={value}")
    }
    yield "the environment", "S3STORE_", variables
    yield "the arguments", "", overrides


def _table(file: str, *keys: str) -> dict[str, Any]:
    try:
        table = tomllib.loads(Path(file).read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        reason = "it is not UTF-8" if isinstance(error, UnicodeError) else error
        raise ConfigError(
            f"Cannot look for settings in {Path(file).resolve()}: {reason}."
        ) from None
    for key in keys:
        table = next((value for name, value in table.items() if name.lower() == key), {})
        if not isinstance(table, dict):
            raise ConfigError(f"{'.'.join(keys)} in {file} must be a table of settings.")
    return table
