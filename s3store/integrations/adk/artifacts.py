"""ADK artifacts as artifacts of the session's conversation.

The body is a part's bytes or text as they are, and the metadata has the rest of the part. ADK's
version of an artifact is the number of versions before it.
"""

import asyncio
import re
from contextlib import suppress
from typing import Any, NamedTuple

from google.adk.artifacts import BaseArtifactService, artifact_util
from google.adk.artifacts.base_artifact_service import ArtifactVersion, ensure_part
from google.adk.errors.input_validation_error import InputValidationError
from google.genai.types import Part

from s3store import Artifact, ArtifactInfo, NotFoundError, aio, codec
from s3store.aio import AsyncArtifacts
from s3store.archive import ArchiveLike, as_archive
from s3store.filenames import BINARY, Filename
from s3store.readable.adk import USER_FILES, USER_PREFIX, is_file

_HEADER_VALUE = re.compile(r"[!-~][ -~]{0,254}")
_MAX_REFERENCES = 5
REWOUND = Part.from_bytes(data=b"", mime_type=BINARY)
"""What a rewind saves over a file that did not exist yet. ADK's services load it as absent."""


class _Owner(NamedTuple):
    """The conversation that owns a session's files, or else a user's, with ADK's ids for it."""

    artifacts: AsyncArtifacts
    conversation_id: str
    app_name: str
    user_id: str
    session_id: str | None

    def filename(self, info: ArtifactInfo) -> str:
        name: str = info.metadata.get("filename", info.filename)
        return name if self.session_id else USER_PREFIX + name

    def version(self, info: ArtifactInfo, number: int) -> ArtifactVersion:
        return ArtifactVersion(
            version=number,
            canonical_uri=artifact_util.get_artifact_uri(
                self.app_name, self.user_id, self.filename(info), number, self.session_id
            ),
            custom_metadata=info.metadata.get("custom_metadata", {}),
            create_time=info.updated_at.timestamp(),
            mime_type=info.metadata.get("mime_type", info.content_type),
        )


class AdkArtifactService(BaseArtifactService):
    """Keeps ADK's files in an archive, with every version until the file is deleted.

    A file belongs to its session, or to its user if its name starts with `user:` or no session is
    given. The arguments are those of `AdkSessionService`.
    """

    def __init__(
        self,
        archive: ArchiveLike = None,
        *,
        uri: str | None = None,
        agents_dir: str | None = None,
    ) -> None:
        self.archive = as_archive(uri if archive is None else archive)

    async def save_artifact(
        self,
        *,
        app_name: str,
        user_id: str,
        filename: str,
        artifact: Part | dict[str, Any],
        session_id: str | None = None,
        custom_metadata: dict[str, Any] | None = None,
    ) -> int:
        """Store a new version, and return its number, from 0. Racing saves get distinct ones."""
        owner, name = self._locate(app_name, user_id, session_id, filename)
        part = ensure_part(artifact)
        if part.inline_data and part.inline_data.data is None:
            raise InputValidationError("An artifact's inline_data needs data.")
        if part.inline_data is None and part.text is None:
            if part.file_data is None:
                raise InputValidationError("An artifact needs inline_data, text or file_data.")
            _target(part, app_name, user_id, session_id, _MAX_REFERENCES)
        body, metadata = _split(part)
        metadata |= {"filename": filename.removeprefix(USER_PREFIX)}
        metadata |= {"custom_metadata": custom_metadata or {}}
        content_type = metadata["mime_type"] or ""
        info = await owner.artifacts.put(
            owner.conversation_id,
            name,
            body,
            content_type if _HEADER_VALUE.fullmatch(content_type) else BINARY,
            metadata=codec.lenient(metadata),
            keep_previous=True,
        )
        return len(info.previous_versions)

    async def load_artifact(
        self,
        *,
        app_name: str,
        user_id: str,
        filename: str,
        session_id: str | None = None,
        version: int | None = None,
    ) -> Part | None:
        """That version of the file or else the latest, following references. None if absent."""
        hops = _MAX_REFERENCES
        while part := await self._load(app_name, user_id, session_id, filename, version):
            if not (target := _target(part, app_name, user_id, session_id, hops)):
                if part == REWOUND:
                    return None
                if part.inline_data and not part.inline_data.mime_type:
                    part.inline_data.mime_type = BINARY  # A model refuses bytes of no type.
                return part
            session_id, filename, version = target.session_id, target.filename, target.version
            hops -= 1
        return None

    async def list_artifact_keys(
        self, *, app_name: str, user_id: str, session_id: str | None = None
    ) -> list[str]:
        """The names of the session's files and of the user's, sorted."""

        async def on(owner: _Owner) -> list[str]:
            return [*map(owner.filename, await owner.artifacts.list(owner.conversation_id))]

        owners = [self._owner(app_name, user_id, id) for id in {None, session_id}]
        return sorted(name for names in await asyncio.gather(*map(on, owners)) for name in names)

    async def delete_artifact(
        self, *, app_name: str, user_id: str, filename: str, session_id: str | None = None
    ) -> None:
        """Delete the file with all its versions, if it is there."""
        owner, name = self._locate(app_name, user_id, session_id, filename)
        with suppress(NotFoundError):
            await owner.artifacts.delete(owner.conversation_id, name)

    async def list_versions(
        self, *, app_name: str, user_id: str, filename: str, session_id: str | None = None
    ) -> list[int]:
        """The numbers of the file's versions, or none if there is no such file."""
        owner, name = self._locate(app_name, user_id, session_id, filename)
        with suppress(NotFoundError):
            info = await owner.artifacts.info(owner.conversation_id, name)
            return [*range(len(info.previous_versions) + 1)]
        return []

    async def list_artifact_versions(
        self, *, app_name: str, user_id: str, filename: str, session_id: str | None = None
    ) -> list[ArtifactVersion]:
        """The type, time and metadata of each of the file's versions, oldest first."""
        owner, name = self._locate(app_name, user_id, session_id, filename)
        with suppress(NotFoundError):
            infos = await owner.artifacts.versions(owner.conversation_id, name)
            return await aio.call(lambda: [owner.version(i, n) for n, i in enumerate(infos)])
        return []

    async def get_artifact_version(
        self,
        *,
        app_name: str,
        user_id: str,
        filename: str,
        session_id: str | None = None,
        version: int | None = None,
    ) -> ArtifactVersion | None:
        """The type, time and metadata of that version or else the latest. None if absent."""
        owner, name = self._locate(app_name, user_id, session_id, filename)
        with suppress(NotFoundError):
            stored = await _stored_version(owner, name, version)
            info = await owner.artifacts.info(owner.conversation_id, name, version=stored)
            return owner.version(info, len(info.previous_versions) if version is None else version)
        return None

    async def _load(
        self, app_name: str, user_id: str, session_id: str | None, filename: str, number: int | None
    ) -> Part | None:
        owner, name = self._locate(app_name, user_id, session_id, filename)
        with suppress(NotFoundError):
            stored = await _stored_version(owner, name, number)
            return _join(await owner.artifacts.get(owner.conversation_id, name, version=stored))
        return None

    def _locate(
        self, app_name: str, user_id: str, session_id: str | None, filename: str
    ) -> tuple[_Owner, str]:
        owner = self._owner(
            app_name, user_id, None if filename.startswith(USER_PREFIX) else session_id
        )
        return owner, Filename(filename.removeprefix(USER_PREFIX))

    def _owner(self, app_name: str, user_id: str, session_id: str | None) -> _Owner:
        # These would all be safe here, but ADK could not parse their `artifact://` URIs.
        artifact_util.validate_path_segment(app_name, "app_name")
        artifact_util.validate_path_segment(user_id, "user_id")
        scope = self.archive.scope(app_name, user_id)
        if session_id is None:  # A user's files are in an inner scope, to clash with no session.
            below, id = USER_FILES
            return _Owner(scope.scope(below).aio.artifacts, id, app_name, user_id, None)
        artifact_util.validate_path_segment(session_id, "session_id")
        return _Owner(scope.aio.artifacts, session_id, app_name, user_id, session_id)


async def _stored_version(owner: _Owner, name: str, number: int | None) -> int | None:
    """The archive's version for ADK's number. Unlike ADK's, it keeps rising after a delete."""
    if number is None:
        return None
    info = await owner.artifacts.info(owner.conversation_id, name)
    versions = (*info.previous_versions, info.version)
    if not 0 <= number < len(versions):
        raise NotFoundError(f"The artifact {name!r} has no version {number}.")
    return versions[number]


def _target(
    part: Part, app_name: str, user_id: str, session_id: str | None, hops: int
) -> artifact_util.ParsedArtifactUri | None:
    """The artifact that the part refers to, if any. One in another scope is refused."""
    if not (part.file_data and artifact_util.is_artifact_ref(part)):
        return None
    return artifact_util.resolve_artifact_reference(
        file_uri=part.file_data.file_uri or "",
        app_name=app_name,
        user_id=user_id,
        session_id=session_id,
        remaining_depth=hops,
    )


def _split(part: Part) -> tuple[bytes, dict[str, Any]]:
    """The body and the metadata. `body` there says which field of the part the body is."""
    rest = part.model_dump(exclude_none=True)
    body, field, mime_type = b"", None, None
    if part.inline_data is not None:
        body, field = rest["inline_data"].pop("data"), "inline_data"
        mime_type = part.inline_data.mime_type or BINARY
    elif part.text is not None:
        body, field = rest.pop("text").encode(errors="surrogatepass"), "text"
        mime_type = "text/plain"
    elif part.file_data and not artifact_util.is_artifact_ref(part):
        mime_type = part.file_data.mime_type
    return body, {"part": rest, "body": field, "mime_type": mime_type}


def _join(artifact: Artifact) -> Part:
    if not is_file(artifact.metadata):  # Something other than ADK has put it there.
        return Part.from_bytes(data=artifact.data, mime_type=artifact.content_type)
    fields, field = artifact.metadata["part"], artifact.metadata["body"]
    if field == "inline_data":
        fields["inline_data"]["data"] = artifact.data
    elif field == "text":
        fields["text"] = artifact.data.decode(errors="surrogatepass")
    return Part.model_validate(fields)
