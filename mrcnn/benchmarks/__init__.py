"""Speed and memory beside the peers. Each function yields rows of (task, tool, value, unit, data)."""

Row = tuple[str, str, float, str, str]
