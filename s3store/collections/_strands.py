"""The messages in Strands' snapshots, which are items of a store and not rows of messages."""

from s3store import names
from s3store.collections._transaction import ITEMS
from s3store.collections.stores import Stores
from s3store.errors import InvalidNameError
from s3store.journal import forms
from s3store.journal.engine import Engine
from s3store.journal.journal import Journal
from s3store.journal.view import View
from s3store.readable import MessageList, translate
from s3store.readable.shapes import strands
from s3store.units import moment


def snapshot_messages(view: View) -> MessageList:
    """The messages in the latest snapshot of each agent, which all get the record's last time."""
    items, found = view[ITEMS], []
    keys = [row.key for row in items.rows(values=False) if strands.agent_of_snapshot(row.key)]
    items.look_up(keys)
    for row in filter(None, map(items.get, keys)):
        agent = strands.agent_of_snapshot(row.key)
        stored = forms.VALUE.load(view.address.head, row.value)
        for id, data in strands.messages_of_snapshot(stored, row.key).items():
            found.append(message := translate(data, id=id))
            message.agent, message.created_at = agent, moment(view.head.written)
    return MessageList(found)


def messages_left_by_0_1(engine: Engine, scope: names.Scope, session_id: names.Id) -> MessageList:
    """Like `snapshot_messages`, from the store where 0.1.0 kept a session until it is resumed."""
    try:
        address = scope.child("strands").address(Stores.kind, f"/session/{session_id}/")
    except InvalidNameError:
        return MessageList()
    return Journal(engine, address).read(snapshot_messages)
