"""Observe the calls of a Python function that raises no audit event."""

import sys
from collections.abc import Callable
from functools import cache
from types import CodeType, FrameType
from typing import Any

_callbacks: dict[CodeType, Callable[[FrameType], None]] = {}


def monitor_calls(function: Callable[..., Any], callback: Callable[[FrameType], None]) -> None:
    """Pass the frame of each call of `function` to `callback`, before its body runs."""
    _callbacks[function.__code__] = callback
    sys.monitoring.set_local_events(
        _register_tool(), function.__code__, sys.monitoring.events.PY_START
    )


@cache
def _register_tool() -> int:
    monitoring = sys.monitoring
    # Python reserves the other IDs for debuggers, coverage tools, profilers and optimizers.
    tool_id = 4 if monitoring.get_tool(3) else 3
    monitoring.use_tool_id(tool_id, "lab")
    monitoring.register_callback(tool_id, monitoring.events.PY_START, _dispatch_call)
    return tool_id


def _dispatch_call(code: CodeType, offset: int) -> None:
    _callbacks[code](sys._getframe(1))
