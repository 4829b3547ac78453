"""Any framework's stored message in one plain form, which is what people and search read.

Nothing here imports a framework, runs a class that stored data names, or makes a request.

| Module      | Holds                                                                |
|-------------|----------------------------------------------------------------------|
| `form`      | The plain form: a message and its parts                              |
| `shapes/`   | The translation, with a module for each framework's shapes           |
| `messages`  | A record's messages, whole or in part, with results paired to calls  |
| `states`    | Finding the messages in a checkpoint's state                         |
| `langgraph` | LangGraph's serialized values, and the writes that build its lists   |
| `tasks`     | Which of a LangGraph graph's nodes ran, paused or failed             |
| `adk`       | The names under which an ADK session keeps its state and files       |

>>> message = translate({"role": "user", "content": "Hello"})
>>> message.role, message.text
('user', 'Hello')
"""

from s3store.readable.form import Part, ReadableMessage, TokenUsage, outputs_named_in
from s3store.readable.messages import Excerpt, MessageList, Messages
from s3store.readable.shapes import translate

__all__ = [
    "Excerpt",
    "MessageList",
    "Messages",
    "Part",
    "ReadableMessage",
    "TokenUsage",
    "outputs_named_in",
    "translate",
]
