"""A conversation, with its artifacts and the outputs that it owns."""

from s3store.errors import NotFoundError, TooManyError
from tests.simulation.model.record import Record

MAX_ARTIFACTS = 2


class Conversation(Record):
    def empty(self):
        super().empty()
        self.messages, self.artifacts, self.outputs, self.lines = {}, {}, {}, {}

    def revision(self, line):
        return self.lines.get(line, 0) if line else self.version

    def append(self, id, text, expected, line):
        self.version = self.following(self.version, expected)
        self.messages[id or text] = text
        if line:
            self.lines[line] = text
        return self.version

    def replace(self, texts, expected):
        self.version = self.following(self.version, expected)
        self.messages = {text: text for text in texts}
        return self.version

    def pop(self, id):
        if id is not None and id not in self.messages:
            return self.delete_in_trash("messages", id)
        self.require()
        if not self.messages:
            return None
        self.version = self.following(self.version)
        return self.messages.pop(id) if id else self.messages.popitem()[1]

    def read(self, last):
        self.require()
        return self.version, len(self.messages), [*self.messages.values()][-(last or 0) :]

    def contents(self):
        self.require()
        artifacts = {name: versions[-1][1] for name, versions in self.artifacts.items()}
        return [*self.messages.values()], artifacts, self.outputs

    def evidence(self):
        artifacts = [text for versions in self.artifacts.values() for _, text in versions]
        return {
            *(("messages", text) for text in self.messages.values()),
            *(("metadata", text) for text in self.lines.values()),
            *(("artifacts", text) for text in artifacts),
            *(("outputs", text) for text in self.outputs.values()),
        }

    def whole(self):
        return self.read(None), self.contents(), self.versions(), self.updated()

    def put(self, name, text, expected, keep):
        versions = self.artifacts.get(name, ())
        version = self.following(versions[-1][0] if versions else 0, expected)
        self.artifacts[name] = (*(versions if keep else versions[:-1]), (version, text))
        if len(self.artifacts) > MAX_ARTIFACTS:
            raise TooManyError("", MAX_ARTIFACTS)
        return version

    def get(self, name):
        self.require(name in self.artifacts)
        return self.artifacts[name][-1]

    def versions(self):
        return {name: [v for v, _ in versions] for name, versions in self.artifacts.items()}

    def remove(self, name):
        if not self.exists:
            self.delete_in_trash("artifacts", name)
            return
        version, _ = self.get(name)
        self.require_free()
        self.highest_deleted = max(self.highest_deleted, version)
        del self.artifacts[name]

    def delete_in_trash(self, field, key):
        """Delete it from each trashed conversation, and return what the newest had."""
        found, entries = [], []
        for entry in reversed(self.trash):
            if key in entry.content[field]:
                self.require_free()
                content = entry.content | {field: entry.content[field].copy()}
                found.append(content[field].pop(key))
                entry = entry._replace(content=content)
                if field == "messages":
                    content["version"] += 1
                    content["writers"] = {w: line for w, line in content["writers"].items() if line}
                    if content["version"] > self.highest:
                        self.highest = self.highest_deleted = content["version"]
                        entry = entry._replace(highest=self.highest)
            entries.insert(0, entry)
        if not found:
            raise NotFoundError
        self.trash = tuple(entries)
        return found[0]

    def save_output(self, text):
        self.exists, self.outputs["out"] = True, text

    def output(self):
        self.require(self.outputs)
        return self.outputs["out"]
