"""Splits an ATen graph into regions for Plait, and nodes for PyTorch between them.

Regions are runs of consecutive nodes, so values live about as long as in eager mode. Views belong
to no region. Each reader spells them again, so they are never copied and keep their aliasing.
"""

import collections
import dataclasses
import operator

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from ._translation import Translation, example_of, mutates, tensors_in

_SIZE_QUERIES = ("aten::sym_size.int", "aten::sym_stride.int", "aten::sym_numel")


@dataclasses.dataclass(eq=False)
class Region:
    device: torch.device
    varies: bool
    nodes: list[Node] = dataclasses.field(default_factory=list)
    inputs: list[Node] = dataclasses.field(default_factory=list)
    outputs: list[Node] = dataclasses.field(default_factory=list)


def is_size_arithmetic(node: Node) -> bool:
    if node.op != "call_function" or not isinstance(example_of(node), torch.types.py_sym_types):
        return False
    if isinstance(node.target, torch._ops.OpOverload):
        return node.target.name() in _SIZE_QUERIES
    return node.target is not operator.getitem


class Partitioning:
    def __init__(self, graph: Graph, translation: Translation) -> None:
        self.steps: list[Region | Node] = []
        """In running order. Views and size arithmetic are left to whoever reads them."""
        self._translation = translation
        self._region_of: dict[Node, Region] = {}
        # The nodes, neither views nor size arithmetic, from which a node's value is derived.
        self._roots: dict[Node, list[Node]] = {}
        self._assign(graph)
        self._connect(graph)

    def _assign(self, graph: Graph) -> None:
        current: Region | None = None
        separates = self._mostly_static()
        for node in graph.nodes:
            spelling = self._translation.spellings.get(node)
            roots = [root for read in node.all_input_nodes for root in self._roots[read]]
            if self._translation.is_view(node):
                self._roots[node] = self._roots[node.all_input_nodes[0]]
                continue
            if is_size_arithmetic(node):
                self._roots[node] = list(set(roots))
                continue
            self._roots[node] = [node]
            if spelling and node.target is operator.getitem:
                self._join(node, self._region_of[roots[0]])
            elif spelling:
                varies = separates and self._varies(node)
                switches = current and varies != current.varies and (varies or spelling.multiplies)
                if not current or current.device != spelling.device or switches:
                    current = Region(spelling.device, varies)
                    self.steps.append(current)
                self._join(node, current)
            elif current and not self._must_follow(node, roots, current):
                self.steps.insert(-1, node)
            else:
                current = None
                self.steps.append(node)

    def _must_follow(self, node: Node, roots: list[Node], region: Region) -> bool:
        waits = any(self._region_of.get(root) is region for root in roots)
        return waits or mutates(node) or node.op == "output"

    def _mostly_static(self) -> bool:
        """Whether most of the work has fixed shapes, as in a decoder whose KV cache grows.

        Such a graph is cut where its shapes start and stop varying. A new length then compiles
        only the small regions, and those of all layers share one entry of the program cache.
        """
        varying = [
            self._varies(node)
            for node, spelling in self._translation.spellings.items()
            if spelling.multiplies
        ]
        return 2 * sum(varying) < len(varying)

    def _varies(self, node: Node) -> bool:
        spelling = self._translation.spellings[node]
        tensors = (x for source in (node, *spelling.reads) for x in tensors_in(example_of(source)))
        return bool(spelling.emitter.symbols) or any(map(has_free_symbols, tensors))

    def _join(self, node: Node, region: Region) -> None:
        region.nodes.append(node)
        self._region_of[node] = region

    def _connect(self, graph: Graph) -> None:
        position = {node: index for index, node in enumerate(graph.nodes)}
        escaping: set[Node] = set()
        for step in self.steps:
            if isinstance(step, Region):
                members = self._translation.with_views(step.nodes)
                step.nodes = sorted(members, key=position.__getitem__)
                reads = (
                    read for node in step.nodes for read in self._translation.spellings[node].reads
                )
                step.inputs = list(dict.fromkeys(read for read in reads if read not in members))
                escaping.update(step.inputs)
            elif step.op != "output":
                escaping.update(root for read in step.all_input_nodes for root in self._roots[read])

        results = graph.output_node().all_input_nodes
        readers = collections.Counter(root for result in results for root in self._roots[result])
        for result in results:
            for root in self._roots[result]:
                region = self._region_of.get(root)
                is_alone = readers[root] == 1 and root not in escaping
                if (
                    region
                    and is_alone
                    and self._translation.is_view(result)
                    and _can_be_written(result)
                ):
                    # Nothing else can see the base, so Plait writes the view itself.
                    region.nodes += self._translation.with_views([result])
                    region.outputs.append(result)
                else:
                    escaping.add(root)
        for node in sorted(escaping & self._region_of.keys(), key=position.__getitem__):
            self._region_of[node].outputs.append(node)
        for region in set(self._region_of.values()):
            region.nodes = sorted(set(region.nodes), key=position.__getitem__)


def _can_be_written(node: Node) -> bool:
    """Whether a view's strides put each element in a place of its own, from offset 0."""
    example = example_of(node)
    offset = example.storage_offset()
    return (
        type(offset) is int
        and offset == 0
        and not any(type(s) is int and s == 0 for s in example.stride())
    )
