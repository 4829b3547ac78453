"""harness-utils: adding messages of one part, and a new manager reading them."""

import json

from harnessutils import ConversationManager, Message, TextPart

from benchmarks.bench import Objects
from tests.support.prose import prose


class ObjectStorage:
    """The calls that this work makes. Ids sort in order here, which spares it a read of each."""

    def __init__(self, objects):
        self._objects = objects

    def save_conversation(self, id, data):
        self._save(f"conversations/{id}", data)

    def load_conversation(self, id):
        return self._load(f"conversations/{id}")

    def save_message(self, conversation, id, data):
        self._save(f"messages/{conversation}/{id}", data)

    def load_message(self, conversation, id):
        return self._load(f"messages/{conversation}/{id}")

    def list_messages(self, conversation):
        return self._objects.names(f"messages/{conversation}")

    def save_part(self, message, id, data):
        self._save(f"parts/{message}/{id}", data)

    def load_part(self, message, id):
        return self._load(f"parts/{message}/{id}")

    def list_parts(self, message):
        return self._objects.names(f"parts/{message}")

    def _save(self, key, data):
        self._objects.put(key, json.dumps(data).encode())

    def _load(self, key):
        return json.loads(self._objects.get(key))


def ours(bench, held, added):
    from s3store.integrations.harness_utils import conversation_manager

    _work(bench, held, added, lambda **how: conversation_manager(bench.archive(**how)), reads=5)


def peer(bench, held, added):
    def connect(**how):
        return ConversationManager(ObjectStorage(Objects(bench, **how)))

    _work(bench, held, added, connect, reads=1)


def _work(bench, held, added, connect, reads):
    held, added = bench.size(held), bench.size(added)
    messages = [Message(f"m{n:06}", "user", [TextPart(text=prose(n))]) for n in range(held + added)]
    manager = connect(direct=True)
    manager.create_conversation("c")
    for message in messages[:held]:
        manager.add_message("c", message)
    manager = connect()
    for message in messages[held:]:
        with bench.timed("add"):
            manager.add_message("c", message)
    for _ in range(bench.size(reads)):
        manager = connect()
        with bench.timed("get_messages"):
            read = manager.get_messages("c")
        assert [message.parts[0].text for message in read] == list(map(prose, range(held + added)))
