"""Dividing a job among workers."""

import re
import zlib
from typing import NamedTuple, Self

from s3store.errors import InvalidValueError


class Shard(NamedTuple):
    """One worker's share of a pass."""

    number: int
    of: int

    @classmethod
    def parse(cls, shard: tuple[int, int] | str | None) -> Self:
        """The shard that a user gave. None is the whole."""
        if shard is None:
            return cls(0, 1)
        text = "/".join(map(str, shard)) if isinstance(shard, tuple | list) else str(shard)
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:/|of)\s*([0-9]{1,9})\s*", text)
        if not match or int(match[1]) >= int(match[2]):
            raise InvalidValueError(
                f"{text!r:.40} is not a shard. Give I/N, counting from 0: 0/4 to 3/4 for 4 workers."
            )
        return cls(int(match[1]), int(match[2]))

    def owns(self, key: str) -> bool:
        """Whether the record or upload with this key is this worker's."""
        return self.of == 1 or zlib.crc32(key.encode()) % self.of == self.number


WHOLE = Shard(0, 1)
