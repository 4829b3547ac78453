"""Finding the `ArtifactStore` that an argument or the `artifact_store` setting names."""

import os
import pkgutil
import re

from s3store import Archive, ArtifactStore, ConfigError, settings
from s3store.archive import ArchiveLike, HasArchive, as_archive

Backend = ArtifactStore | ArchiveLike


def is_factory(text: str) -> bool:
    """Whether this is `package.module:factory`, and so not an archive's URL."""
    return re.fullmatch(r"[^\W\d][\w.]*:[^\W\d][\w.]*", text) is not None


def resolve(backend: Backend) -> ArtifactStore:
    """The artifact store that `backend` is or names. None stands for the one in the settings."""
    if backend is None:
        backend = settings.load().artifact_store
    if isinstance(backend, str) and is_factory(backend):
        try:
            backend = pkgutil.resolve_name(name := backend)()
        except Exception as error:
            raise ConfigError(f"Cannot make the artifact store {name}: {error!r}.") from error
        if backend is None:
            raise ConfigError(f"The artifact store's factory {name} returned nothing.")
    if backend is None or isinstance(backend, Archive | HasArchive | str | os.PathLike):
        return as_archive(backend).artifacts
    if not isinstance(backend, ArtifactStore):
        raise ConfigError(
            f"A {type(backend).__name__} is not an artifact store: "
            "it needs put, get, list and delete."
        )
    return backend
