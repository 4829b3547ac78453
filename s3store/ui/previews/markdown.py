"""Markdown as HTML that runs nothing and loads nothing.

HTML in the text stays text, and an image becomes a link. Only a link to the web or to a mail
address can be followed, since any other would lead into the dashboard.
"""

import re
from collections.abc import Sequence

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token
from markupsafe import Markup

from s3store.ui import values

# A few characters can stand for many table cells, or for another copy of a long address.
_TOKENS_MOST, _ADDRESSES_MOST = 100_000, 4 * values.PAGE
_OUTSIDE = re.compile(r"https?://|mailto:", re.IGNORECASE)


class _TooLargeError(Exception):
    pass


def html(text: str) -> Markup | None:
    """The document, or None if it is too large for one page."""
    if len(text) > values.PAGE:
        return None
    parser = MarkdownIt("js-default", {"maxNesting": 20})
    parser.block.ruler.before("table", "limit", _check_size)
    try:
        blocks, room = parser.parse(text), _ADDRESSES_MOST
    except _TooLargeError:
        return None
    for block in blocks:
        if style := block.attrs.pop("style", None):  # A column's alignment.
            block.attrSet("class", str(style).replace("text-align:", "to-"))
        if block.children:
            block.children = [safe for token in block.children for safe in _made_safe(token)]
            room -= sum(len(str(token.attrs.get("href", ""))) for token in block.children)
    return Markup(parser.renderer.render(blocks, parser.options, {})) if room >= 0 else None


def _check_size(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    if len(state.tokens) > _TOKENS_MOST:
        raise _TooLargeError
    return False


def _made_safe(token: Token) -> Sequence[Token]:
    if token.type == "link_open":
        return [_link(token.attrs["href"])]
    if token.type == "image":
        label = Token("text", "", 0, content=f"[Image: {token.content or 'not loaded'}]")
        return [_link(token.attrs["src"]), label, Token("link_close", "a", -1)]
    return [token]


def _link(address: object) -> Token:
    link = Token("link_open", "a", 1)
    if _OUTSIDE.match(str(address)):
        link.attrs = {"href": str(address), "rel": "noreferrer", "target": "_blank"}
    return link
