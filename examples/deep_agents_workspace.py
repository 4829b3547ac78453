"""A deep agent edits a project that has no local folder. Its work is then restored to one."""

import os
import tempfile
from pathlib import Path
from uuid import uuid4

from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

import s3store
from s3store.integrations.deepagents import DeepAgentsBackend


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def main(url, folder):
    conversation_id = f"deep-{uuid4().hex[:8]}"
    with s3store.open(url) as archive:
        before = archive.workspaces.open(conversation_id).write("app/[id]/page.tsx", "// TODO")
        edit = {"file_path": "/app/[id]/page.tsx", "old_string": "TODO", "new_string": "Done"}
        call = {"name": "edit_file", "args": edit, "id": "1"}
        model = ScriptedModel(messages=iter([AIMessage("", tool_calls=[call]), "Finished."]))
        agent = create_deep_agent(model, backend=DeepAgentsBackend(archive, conversation_id))
        print(agent.invoke({"messages": "Finish the page."})["messages"][-1].text)

    with s3store.open(url) as archive:
        files = archive.workspaces.open(conversation_id)
        for path in files.restore(folder).written:
            print(f"{path}: {Path(folder, path).read_text()}")
            print(f"before: {files.read(path, snapshot=before.id).decode()}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(os.environ.get("S3STORE_URL", f"{scratch}/archive"), f"{scratch}/project")
