"""The commands that make up a call, and the one reply that theirs come to."""

import re
from collections.abc import Sequence
from typing import Any

from redmq_server.store.redis.base import Command, ScriptCall
from redmq_server.store.redis.connection import ReplyError

# Errors that say "not here" or "not now". Redis 6.2 puts a script's error after a preamble of its own.
REFUSAL = re.compile(
    r"(?:ERR Error running script .*?: -)?"
    r"(NOSCRIPT|LOADING|BUSY|OOM|MISCONF|READONLY|NOREPLICAS|MOVED|ASK|TRYAGAIN|CLUSTERDOWN|MASTERDOWN|NOAUTH"
    r"|ERR Protocol error:) "
)
# What Redis says, if there is time, before it hangs up on an argument that is too long.
UNREADABLE = "ERR Protocol error:"


class NoMulti(ReplyError):
    """Redis would not run a call's MULTI, as when it is out of memory, and so did nothing."""


def refusal(reply: Any) -> str | None:
    """The code of a reply which means that the call did nothing and should be made again."""
    match = REFUSAL.match(str(reply)) if type(reply) is ReplyError else None
    return match[1] if match else None


def commands_of(call: ScriptCall, loaded: set[str]) -> list[Command]:
    """`loaded` has the digests of the scripts that the server is known to have."""
    script, keys = call.script, call.keys
    if script.sha in loaded and (call.undo or not call.before):
        run: Command = (b"EVALSHA", script.sha, len(keys), *keys, *call.args)
    else:
        run = (b"EVAL", script.source, len(keys), *keys, *call.args)
        loaded.add(script.sha)
    return [(b"MULTI",), *call.before, run, *call.after, *call.undo, (b"EXEC",)] if call.before else [run, *call.after]


def replies_to(calls: Sequence[ScriptCall], replies: list[Any]) -> list[Any]:
    if len(calls) == len(replies):
        return replies
    answers, at = [], 0
    for call in calls:
        count = 1 + len(call.after) + (len(call.before) + len(call.undo) + 2 if call.before else 0)
        own, at = replies[at : at + count], at + count
        if call.before:
            answers.append(_transaction_reply(own, call))
        elif count == 1 or not isinstance(own[0], list):
            answers.append(own[0])
        else:
            # A read that was refused is made again, and the script before it then only repeats its answer.
            answers.append(next(filter(refusal, own[1:]), None) or own[0] + own[1:])
    return answers


def _transaction_reply(replies: list[Any], call: ScriptCall) -> Any:
    before = len(call.before)
    if not isinstance(executed := replies[-1], list):
        refused = next(filter(refusal, replies), None)
        return refused if refused and refusal(refused) != "OOM" else NoMulti(str(executed))
    if isinstance(executed[before], list):
        return executed[before] + executed[before + 1 : before + 1 + len(call.after)]
    if refusal(executed[before]) == "NOSCRIPT" and not isinstance(executed[-1], ReplyError):
        return executed[before]
    # The writes before it have been made, so this must not pass for a refusal.
    return ReplyError(f"the script failed inside MULTI: {executed[before]}")
