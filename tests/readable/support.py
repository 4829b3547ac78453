"""What the tests of this folder share."""


def outline(messages):
    """Each part as its role, its agent, its kind, its name and its value."""
    return [
        (message.role, message.agent, "failure" if p.is_error else p.kind, p.name, p.value)
        for message in messages
        for p in message.parts
    ]


def is_paired(messages):
    """Whether there are results, and each has the call with its id and its tool."""
    results = [part for message in messages for part in message.parts if part.kind == "result"]
    pairs = [(r.call and (r.call.call_id, r.call.name), (r.call_id, r.name)) for r in results]
    return bool(pairs) and all(call == result for call, result in pairs)
