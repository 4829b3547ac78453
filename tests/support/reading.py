"""Following the notices of a truncated output, as a model would."""

import re

NOTICE = re.compile(
    r"\[[^\[\]\n]*Read output '(?P<id>[^']+)': start=(?P<start>\d+), end=(?P<end>\d+)\.\]"
)


def read_back(preview):
    """Yields the arguments of each `output_read`, is sent its answer, and returns the text."""
    notice = NOTICE.search(preview)
    text = preview[: notice.start()].encode()[: int(notice["start"])].decode()
    tail = preview[notice.end() + 1 :]
    while notice:
        answer = yield {
            "id": notice["id"],
            "start": int(notice["start"]),
            "end": int(notice["end"]),
        }
        notice = NOTICE.search(answer)
        text += answer[: notice.start() - 1] if notice else answer
    return text + tail


def refusal(id):
    """What the tools say of an output that is missing, and likewise of one that is out of reach."""
    return (
        f"This conversation has no output {id!r}. "
        "One that was stored without this conversation_id cannot be read here."
    )
