"""Telling a job that failed from one that was interrupted. Only a failure uses one of its message's attempts."""

import contextlib


def is_failure(error: BaseException | None) -> bool:
    """Whether an exception that leaves a `with` block counts against the messages that the block held."""
    if error is None or isinstance(error, GeneratorExit) or is_ctrl_c(error):
        return False
    if isinstance(error, SystemExit):
        return bool(error.code)
    return isinstance(error, Exception) or not _is_cancellation(error)


def is_ctrl_c(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(KeyboardInterrupt) is not None
    return isinstance(error, KeyboardInterrupt)


def _is_cancellation(error: BaseException) -> bool:
    """A task also gets `CancelledError` from awaiting something else that was cancelled, which is a failure."""
    import asyncio

    task = None
    with contextlib.suppress(RuntimeError):
        task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling() > 0
