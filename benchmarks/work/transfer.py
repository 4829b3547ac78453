"""A large file, in and out."""

import filecmp
import hashlib
import os

from tests.support.prose import prose

MIB = 2**20


def ours(bench, mebibytes, repeats):
    def connect():
        artifacts = bench.archive(artifact_max_bytes=mebibytes * MIB).artifacts
        return (
            lambda path: artifacts.put_file("c", "file", path),
            lambda path: artifacts.get_file("c", "file", path),
        )

    _move(bench, mebibytes, repeats, connect)


def peer(bench, mebibytes, repeats):
    from boto3.s3.transfer import TransferConfig

    # The default parts of 8 MiB would leave 10 MiB to little more than one connection.
    part = (5 if mebibytes < 100 else 16) * MIB
    config = TransferConfig(part, max_concurrency=12, multipart_chunksize=part, io_chunksize=MIB)
    where = (bench.bucket, f"{bench.prefix}/file")

    def connect():
        client = bench.boto()

        def download(path):
            client.download_file(*where, str(path), Config=config)
            with path.open("rb") as file:  # As durable as ours, and as well checked.
                os.fsync(file.fileno())
                hashlib.file_digest(file, "sha256")

        return lambda path: client.upload_file(str(path), *where, Config=config), download

    _move(bench, mebibytes, repeats, connect)


def _move(bench, mebibytes, repeats, connect):
    source, copy = (bench.folder / f"{bench.prefix}.{way}" for way in ("in", "out"))
    with source.open("wb") as file:
        for n in range(bench.size(mebibytes, least=1)):
            file.write(prose(n, MIB).encode())
        file.flush()
        os.fsync(file.fileno())
    # The writer knows its conversation, as an agent does; each reader is new to it.
    upload, _ = connect()
    copy.write_text("warm")
    upload(copy)
    copy.unlink()
    for _ in range(bench.size(repeats)):
        with bench.timed("in"):
            upload(source)
        _, download = connect()
        with bench.timed("out"):
            download(copy)
        filecmp.clear_cache()
        assert filecmp.cmp(source, copy, shallow=False)
        copy.unlink()
    source.unlink()
