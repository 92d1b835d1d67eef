"""Updates of a graph's inputs, which tracing spells as a changed copy that is then copied back."""

import torch
from torch.fx import Graph, Node

from ._partitioning import is_size_arithmetic

aten = torch.ops.aten


def write_in_place(graph: Graph) -> None:
    """Makes an indexed write to an input, such as a static KV cache, touch only those elements."""
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, changed = copy.args[:2]
        assert isinstance(target, Node) and isinstance(changed, Node)
        readers = {user for user in target.users if not is_size_arithmetic(user)}
        is_write = changed.target is aten.index_put.default and changed.args[0] is target
        if is_write and readers == {copy, changed} and not _reaches_output(changed):
            changed.target = aten.index_put_.default
            copy.replace_all_uses_with(changed)
            graph.erase_node(copy)


def _reaches_output(node: Node) -> bool:
    """Whether the caller gets `node` or a view of it, which must then not alias the input."""
    return any(
        user.op == "output" or (getattr(user.target, "is_view", False) and _reaches_output(user))
        for user in node.users
    )
