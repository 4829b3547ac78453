"""`artifact_put`, `artifact_get` and `artifact_list`, bound to one conversation."""

import os
from contextlib import suppress
from typing import Any

from s3store import ArtifactInfo, InvalidValueError, NotFoundError, filenames, names, settings
from s3store.codec import to_jsonable
from s3store.collections.artifacts import Artifacts
from s3store.tools import backend
from s3store.tools.base import ToolResult, Tools, failure
from s3store.tools.specs import ARTIFACT_SPECS, INLINE_MAX_BYTES
from s3store.tools.working_folder import SUPPORTED, WorkingFolder


class ArtifactTools(Tools):
    """Gives a model `artifact_put`, `artifact_get` and `artifact_list`, for one conversation.

    Give `specs()` to the model, and pass each of its calls to `call`. The model cannot choose
    another conversation.

    `workspace` is the working folder, whose files the tools may read and write. Without one, they
    take no paths. `artifact_store` is an `ArtifactStore`, an archive, a URL or
    `package.module:factory`; by default, the setting of that name.

    >>> import s3store
    >>> tools = s3store.ArtifactTools("c1", artifact_store="memory://tools")
    >>> tools.call("artifact_put", {"name": "ci.yml", "content": "on: push"}).output
    'Saved ci.yml (8 bytes).'
    >>> tools.call("artifact_list").output
    'ci.yml (8 bytes, application/yaml)'
    """

    SPECS = ARTIFACT_SPECS

    def __init__(
        self,
        conversation_id: names.Id,
        workspace: str | os.PathLike[str] | None = None,
        artifact_store: backend.Backend = None,
    ) -> None:
        self.conversation_id = names.check_id(conversation_id, "conversation id")
        self.artifact_store = store = backend.resolve(artifact_store)
        config = store.settings if isinstance(store, Artifacts) else settings.load()
        self._max_bytes = config.artifact_max_bytes
        local = config.url if config.url and "://" not in config.url else None
        self._folder = None if workspace is None else WorkingFolder(workspace, archive=local)

    def _artifact_put(
        self, name: str, content: str | None = None, path: str = "", content_type: str = ""
    ) -> ToolResult:
        names.check_name(name)
        if content is not None:
            try:
                data = content.encode()
            except UnicodeEncodeError:
                raise InvalidValueError("content has half a surrogate pair.") from None
        elif not path:
            raise InvalidValueError("Give content or path.")
        elif not (self._folder and SUPPORTED):
            return failure("workspace_unsupported", "There is no workspace. Give content.")
        else:
            try:
                data = self._folder.read(path, self._max_bytes)
            except (FileNotFoundError, NotADirectoryError):
                return failure("not_found", f"The workspace has no file {path!r}.")
            except OSError as error:
                return failure("failed", f"Cannot read {path!r:.200}: {error.strerror}.")
        content_type = content_type or _content_type(name, data)
        self.artifact_store.put(self.conversation_id, name, data, content_type)
        return ToolResult(f"Saved {name} ({len(data):,} bytes).", {"name": name, "size": len(data)})

    def _artifact_get(self, name: str, to_path: str = "") -> ToolResult:
        names.check_name(name)
        if to_path and not (self._folder and SUPPORTED):
            return failure("workspace_unsupported", "There is no workspace. Leave out to_path.")
        try:
            artifact = self.artifact_store.get(self.conversation_id, name)
        except (KeyError, FileNotFoundError):
            raise NotFoundError(f"There is no artifact {name!r}.") from None
        if to_path and self._folder:
            try:
                self._folder.write(to_path, artifact.data)
            except OSError as error:
                return failure("write_failed", f"Cannot write {to_path!r:.200}: {error.strerror}.")
            return ToolResult(f"Wrote {name} to {to_path!r}.", {"name": name, "path": to_path})
        try:
            text = artifact.data.decode()
        except UnicodeDecodeError:
            return failure("binary", f"{name} is not UTF-8 text. Give to_path.")
        if (size := len(artifact.data)) > INLINE_MAX_BYTES:
            reason = f"{name} has {size:,} bytes, and at most {INLINE_MAX_BYTES:,} are returned."
            return failure("too_large_to_return", f"{reason} Give to_path.")
        return ToolResult(text, _describe(artifact))

    def _artifact_list(self) -> ToolResult:
        infos = sorted(self.artifact_store.list(self.conversation_id), key=lambda info: info.name)
        output = "\n".join(map(_line, infos)) or "There are no artifacts."
        return ToolResult(output, {"artifacts": [_describe(info) for info in infos]})


def _content_type(name: str, data: bytes) -> str:
    """The type that the name implies. If it implies none, UTF-8 without a NUL is plain text."""
    implied = filenames.content_type(name)
    with suppress(UnicodeDecodeError):
        if implied == filenames.BINARY and "\0" not in data.decode():
            return "text/plain"
    return implied


def _describe(info: ArtifactInfo) -> dict[str, Any]:
    described = {"name": info.name, "size": info.size, "content_type": info.content_type}
    filename = getattr(info, "filename", info.name)  # Someone else's store may have none.
    return described if filename == info.name else described | {"filename": to_jsonable(filename)}


def _line(info: ArtifactInfo) -> str:
    filename = _describe(info).get("filename")
    called = f", the file {filename!r}" if filename else ""
    return f"{info.name} ({info.size:,} bytes, {info.content_type}{called})"
