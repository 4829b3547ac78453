"""A Deep Agents backend on a workspace."""

import base64
import errno
import functools
import io
import os
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any, Concatenate, ParamSpec, TypeVar

from deepagents.backends import protocol, utils
from deepagents.backends.protocol import (
    BackendProtocol,
    DeleteResult,
    EditResult,
    FileData,
    FileDownloadResponse,
    FileUploadResponse,
    GlobResult,
    GrepMatch,
    GrepResult,
    LsResult,
    ReadResult,
    WriteResult,
)
from langgraph.config import get_config

from s3store import (
    ConflictError,
    FileInfo,
    InvalidNameError,
    InvalidValueError,
    LimitError,
    NotFoundError,
    Workspace,
    aio,
    valid_path,
)
from s3store.archive import ArchiveLike, as_archive
from s3store.extras import private_name
from s3store.integrations.langgraph._finding import find_thread
from s3store.names import Id, check_id

P = ParamSpec("P")
R = TypeVar("R")

_file_type = private_name("deepagents", "deepagents.backends.utils:_get_backend_read_file_type")
# What a model can mend is told to it. Any other error, such as an outage, ends the run.
_MISTAKES = (InvalidNameError, LimitError, UnicodeError)
_FEW = 2
"""If more files than this are missing, one listing is cheaper than a look at each."""
_Finder = Callable[[str], FileInfo | None]


class _NotReplaced(Exception):
    """An edit does not fit the file. The message is for the model."""


def _awaited(
    method: Callable[Concatenate[Any, P], R],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]:
    """The async twin of a method. Unlike the protocol's own, it starts no commit once cancelled."""

    @functools.wraps(method)
    async def twin(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        bound: Callable[P, R] = getattr(self, method.__name__)  # A subclass may override it.
        return await aio.call(bound, *args, **kwargs)

    return twin


class DeepAgentsBackend(BackendProtocol):
    """Gives a deep agent a conversation's workspace, and answers as `FilesystemBackend` does.

    Without a `conversation_id`, each call uses that of the running graph's `thread_id`, in the
    scope of its `LangGraphSaver`.

    >>> backend = DeepAgentsBackend("memory://", "c1")
    >>> backend.write("/notes.md", "Draft").path
    '/notes.md'
    >>> backend.workspace.read("notes.md")
    b'Draft'

    It follows no symbolic link, because Deep Agents would check its permissions on the link's own
    path only.
    """

    def __init__(self, archive: ArchiveLike = None, conversation_id: Id | None = None) -> None:
        self.archive = as_archive(archive)
        self.conversation_id = (
            None if conversation_id is None else check_id(conversation_id, "conversation id")
        )

    @property
    def workspace(self) -> Workspace:
        """The workspace that a call made here would use."""
        if self.conversation_id is not None:
            return self.archive.workspaces.open(self.conversation_id)
        with suppress(RuntimeError):  # No graph is running.
            found = find_thread(get_config())
            if found.conversation_id is not None:
                return found.within(self.archive).workspaces.open(str(found.conversation_id))
        raise InvalidValueError(
            "DeepAgentsBackend needs a conversation_id, or a thread_id in the graph's config."
        )

    def ls(self, path: str) -> LsResult:
        """The files and folders that are directly in a folder."""
        try:
            return LsResult(entries=_described(self.workspace.list(_key(path))))
        except (NotFoundError, InvalidNameError):
            cause = "not_a_directory" if self._info(_key(path)) else "path_not_found"
            return LsResult(error=f"Path '{path}': {cause}")

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        """Some lines of a text file, or all of an image or the like in base64."""
        try:
            data = self.workspace.read(_key(file_path))
            if (kind := _file_type(file_path)) == "text":
                text = _text(data)
        except (NotFoundError, InvalidNameError):
            return ReadResult(error=self._absence(file_path))
        except UnicodeError as error:
            return ReadResult(error=f"Error reading file '{file_path}': {error}")
        if kind == "video" and len(data) > (most := utils.MAX_VIDEO_INPUT_BYTES):
            return ReadResult(error=f"Video file exceeds maximum input size of {most} bytes")
        if kind != "text":
            content = base64.b64encode(data).decode()
            return ReadResult(file_data=FileData(content=content, encoding="base64"))
        if reminder := utils.check_empty_content(text):
            return ReadResult(file_data=FileData(content=reminder, encoding="utf-8"))
        return utils.slice_read_response(FileData(content=text, encoding="utf-8"), offset, limit)

    def write(self, file_path: str, content: str) -> WriteResult:
        """Store or replace a file."""
        try:
            self._write(_key(file_path), content.encode())
        except (OSError, *_MISTAKES) as error:
            return WriteResult(error=f"Error writing file '{file_path}': {error}")
        return WriteResult(path=file_path)

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        """Replace a text in a file. Concurrent edits of one file are all applied."""
        result = EditResult(path=file_path)

        def replaced(data: bytes) -> bytes:
            text = data.decode()  # With its own line ends, which the edit keeps.
            outcome = utils.perform_string_replacement(text, old_string, new_string, replace_all)
            if isinstance(outcome, str):
                raise _NotReplaced(outcome)
            text, result.occurrences = outcome
            return text.encode()

        try:
            self.workspace.edit(_key(file_path), replaced)
        except (NotFoundError, InvalidNameError):
            return EditResult(error=f"Error: {self._absence(file_path)}")
        except _NotReplaced as error:
            return EditResult(error=str(error))
        except _MISTAKES as error:
            return EditResult(error=f"Error editing file '{file_path}': {error}")
        return result

    def delete(self, file_path: str) -> DeleteResult:
        """Remove a file, or a folder with all that is in it."""
        files, key = self.workspace, _key(file_path)
        try:
            for path in [key] if key else [info.path for info in files.list()]:
                files.delete(path, recursive=True)
        except (NotFoundError, InvalidNameError):
            return DeleteResult(error=f"Error: '{file_path}' not found")
        return DeleteResult(path=file_path)

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        """The files within a folder that fit a pattern."""
        try:
            fits = _matcher(pattern, path)
            found = self.workspace.list(_key(path), recursive=True)
        except utils.InvalidGlobPatternError as error:
            return GlobResult(error=str(error))
        except (NotFoundError, InvalidNameError):
            found = []
        return GlobResult(
            matches=_described([i for i in found if i.kind != "folder" and fits(i.path)])
        )

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
        ignore_case: bool = False,
    ) -> GrepResult:
        """The lines that have a literal text, in a file or within a folder."""
        try:
            fits = _matcher(glob or None, path)
        except utils.InvalidGlobPatternError as error:
            return GrepResult(error=str(error), matches=[])
        except ValueError:
            return GrepResult(matches=[])
        most = None if max_count is None else max(max_count, 0)
        files, limit = self.workspace, None if most is None else most + 1
        try:
            found = files.grep(
                pattern, glob=fits, ignore_case=ignore_case, literal=True, limit=limit
            )
        except InvalidValueError as error:
            return GrepResult(error=str(error), matches=[])
        matches = [GrepMatch(path=f"/{m.path}", line=m.line, text=m.text) for m in found[:most]]
        return GrepResult(matches=matches, truncated=len(found) > len(matches))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        """Store files in one commit. If some of them are refused, the others take one each."""
        workspace = self.workspace
        with suppress(ValueError, ConflictError):
            if files:
                workspace.write_many({_key(path): data for path, data in files})
            return [FileUploadResponse(path) for path, _ in files]
        responses = []
        for path, data in files:
            responses.append(response := FileUploadResponse(path))
            try:
                self._write(_key(path), data)
            except IsADirectoryError:
                response.error = protocol.IS_DIRECTORY
            except (OSError, ValueError):
                response.error = protocol.INVALID_PATH
        return responses

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        """The bytes of files, in a few requests for them all."""
        keys = {path: key for path in paths if (key := _valid_key(path)) is not None}
        found = self.workspace.read_many(filter(None, keys.values()))
        info: _Finder = self._info
        if len(keys) - len(found) > _FEW:
            info = {each.path: each for each in self.workspace.list(recursive=True)}.get

        def response(path: str) -> FileDownloadResponse:
            if path not in keys:
                return FileDownloadResponse(path, error=protocol.INVALID_PATH)
            if keys[path] in found:
                return FileDownloadResponse(path, found[keys[path]])
            obstacle = _obstacle(keys[path], info)
            if isinstance(obstacle, IsADirectoryError):
                return FileDownloadResponse(path, error=protocol.IS_DIRECTORY)
            error = protocol.INVALID_PATH if obstacle else protocol.FILE_NOT_FOUND
            return FileDownloadResponse(path, error=error)

        return [*map(response, paths)]

    als = _awaited(ls)
    aread = _awaited(read)
    awrite = _awaited(write)
    aedit = _awaited(edit)
    adelete = _awaited(delete)
    aglob = _awaited(glob)
    aupload_files = _awaited(upload_files)
    adownload_files = _awaited(download_files)

    def _write(self, key: str, data: bytes) -> None:
        try:
            self.workspace.write(key, data)
        except (ConflictError, InvalidNameError) as error:
            raise _obstacle(key, self._info) or error from None

    def _info(self, key: str) -> FileInfo | None:
        with suppress(NotFoundError, InvalidNameError):
            return self.workspace.info(key)
        return None

    def _absence(self, path: str) -> str:
        if (info := self._info(_key(path))) and info.target:
            return f"File '{path}' is a symbolic link to '{info.target}'. Use that path instead."
        return f"File '{path}' not found"


def _obstacle(key: str, find: _Finder) -> OSError | None:
    """The error that a file system would give for a file at this path, if one is in the way."""
    if not key or ((info := find(key)) and info.kind == "folder"):
        return OSError(errno.EISDIR, os.strerror(errno.EISDIR), f"/{key}")
    folders = PurePosixPath(key).parents[:-1]
    for depth, folder in enumerate(folders):
        if info := find(str(folder)):
            code = errno.ENOTDIR if depth else errno.EEXIST
            error = OSError(code, os.strerror(code), f"/{folders[0]}")
            return None if info.kind == "folder" else error
    return None


def _key(path: str | None) -> str:
    """The workspace's path for one of Deep Agents, which may start with a slash."""
    names = [name for name in (path or "").split("/") if name not in ("", ".")]
    if ".." in names:
        raise ValueError("Path traversal not allowed")
    return "/".join(names)


def _valid_key(path: str) -> str | None:
    with suppress(ValueError):
        if not (key := _key(path)) or valid_path(key):
            return key
    return None


def _matcher(pattern: str | None, place: str | None) -> Callable[[str], bool]:
    """A test of whether a path is `place` or inside it, and fits the pattern relative to it."""
    fits = bool if pattern is None else utils.compile_grep_include_glob(pattern)
    prefix = (within := _key(place)) and f"{within}/"

    def matches(path: str) -> bool:
        if path == within:
            return fits(path.rpartition("/")[2])
        return path.startswith(prefix) and fits(path.removeprefix(prefix))

    return matches


def _text(data: bytes) -> str:
    """The text as `open` would read it, with `\\n` for every kind of line end."""
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8").read()


def _described(infos: list[FileInfo]) -> list[protocol.FileInfo]:
    described = [
        protocol.FileInfo(
            path=f"/{info.path}/" if info.kind == "folder" else f"/{info.path}",
            is_dir=info.kind == "folder",
            size=info.size,
            modified_at=info.updated_at.isoformat(),
        )
        for info in infos
    ]
    return sorted(described, key=lambda info: info["path"])
