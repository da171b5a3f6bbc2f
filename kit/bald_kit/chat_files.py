"""Streams a user's JSONL file of answered chats, a line at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bald_verify.bundles.ids import Chat
from bald_verify.errors import Malformed
from bald_verify.fields import Fields
from bald_verify.user_text import chat_turns, required_rows

ROLES = ("system", "user", "assistant")


class ChatRow(NamedTuple):
    where: str  # the file and line
    chat: Chat


def _chat(row: Fields) -> Chat:
    chat = []
    for turn in chat_turns(row):
        content = turn.get("content", str)
        try:
            content.encode()
        except UnicodeEncodeError:
            raise turn.wrong("content", "text without half of a surrogate pair") from None
        chat.append({"role": turn.one_of("role", ROLES), "content": content})
    roles = [turn["role"] for turn in chat]
    if roles[-2:] != ["user", "assistant"]:
        raise Malformed(f"{row.where}: the roles in messages end with {roles[-2:]}, expected user and then assistant")
    return chat


def read_chats(path: Path) -> Iterator[ChatRow]:
    """Rows of {"messages": [...]} that end with a user turn and its answer. Other fields are ignored."""
    return (ChatRow(row.where, _chat(row)) for row in required_rows(path, '{"messages": [...]} object'))
