"""What all the journals of an open archive share."""

from typing import TYPE_CHECKING, Any, Self

from s3store import buckets, names
from s3store.buckets.base import Bucket
from s3store.buckets.client import Client
from s3store.cache import Cache
from s3store.errors import ConfigError
from s3store.journal.group import Groups
from s3store.journal.waiting_room import WaitingRoom
from s3store.runtime import Runtime
from s3store.settings import Settings

if TYPE_CHECKING:
    from s3store.journal.stage import Stage

_PACES_REMEMBERED = 1024


class Engine:
    """The client, the cache, the threads and the settings of an open archive and all its scopes."""

    stage: "Stage | None" = None
    """If there is one, commits go to it and not to the bucket."""

    def __init__(self, bucket: Bucket, runtime: Runtime, settings: Settings) -> None:
        self.runtime, self.settings = runtime, settings
        self.client = Client(
            bucket,
            runtime,
            timeout=settings.timeout,
            read_only=settings.read_only,
            request_timeout=settings.request_timeout,
            url=settings.url or "",
        )
        self.cache = Cache(settings.cache_bytes)
        self.paces = Cache(_PACES_REMEMBERED)
        self.waiting_room = WaitingRoom(runtime)
        self.groups: Groups[Any] = Groups(runtime)

    @classmethod
    def connect(cls, settings: Settings, client: Any = None) -> Self:
        """An engine on the bucket at `settings.url`, through a boto3 `client` if one is given."""
        # Pin down the place, so that a pickled archive opens the same one anywhere.
        place = {"url": buckets.canonical_url(settings.url or "")}
        if client is not None:
            if not hasattr(client, "put_object"):
                raise ConfigError(
                    f'client must be a boto3.client("s3"), not {type(client).__name__}.'
                )
            place |= {"endpoint_url": client.meta.endpoint_url, "region": client.meta.region_name}
        settings = settings.model_copy(update=place)
        return cls(buckets.connect(settings, client), Runtime(), settings)

    def __reduce__(self) -> tuple[Any, ...]:
        url = buckets.lasting_url(str(self.settings.url), self.client.bucket)
        return Engine.connect, (self.settings.model_copy(update={"url": url}),)

    def variant(self, **parts: Any) -> Self:
        """An engine on the same connections and threads, with some of its parts replaced."""
        engine = object.__new__(type(self))  # `copy.copy` would open a new connection.
        vars(engine).update(vars(self), **parts)
        return engine

    def prepare_to_write(self) -> None:
        """Check the server before trusting it (invariant 11). Free after the first time."""
        self.client.verify(names.ROOT_KEY)
