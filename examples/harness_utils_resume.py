"""A harness-utils conversation that a second process resumes, and a snapshot that rewinds it."""

import os
import subprocess
import sys
import tempfile

from harnessutils import Message, TextPart

from s3store.integrations.harness_utils import conversation_manager


def start(url: str) -> None:
    manager = conversation_manager(url)
    id = manager.create_conversation(project_id="orchard").id
    manager.add_message(id, Message("m1", "user", [TextPart(text="When do we prune the pears?")]))
    manager.add_message(id, Message("m2", "assistant", [TextPart(text="In late winter.")]))
    manager.set_memory("orchard", "crop", "pears")
    snapshot = manager.create_snapshot(id)

    subprocess.run([sys.executable, __file__, url, id], check=True)

    manager.restore_snapshot(snapshot.snapshot_id)
    print(f"restored {len(manager.get_messages(id))} messages")


def resume(url: str, id: str) -> None:
    manager = conversation_manager(url)
    crop = manager.get_memory("orchard", "crop")
    print(f"resumed {len(manager.get_messages(id))} messages about {crop}")
    manager.add_message(id, Message("m3", "user", [TextPart(text="And the quinces?")]))


if __name__ == "__main__":
    if sys.argv[1:]:
        resume(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as folder:
            start(os.environ.get("S3STORE_URL", folder))
