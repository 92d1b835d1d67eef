"""Ahead-of-time compilation of a PyTorch model."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils import _pytree as pytree

from .. import Plan, Unsupported, load
from ._decompositions import export_decompositions
from ._emitter import Emitter
from ._program import Program, Settings
from ._translation import Translation, example_of


def export(
    model: torch.nn.Module,
    args: tuple[Any, ...],
    path: str | os.PathLike[str],
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    options: Mapping[str, Any] | None = None,
) -> Plan:
    """Writes `model` and its weights as an artifact that runs without Python, and loads it.

    Inputs are named after the arguments of `forward`, and outputs after the keys of what it
    returns, or else `output`, `output_0` and so on. All are row-major. `dynamic_shapes` is that of
    torch.export, and `options` that of the torch.compile back end.
    """
    settings = Settings.parse(options)
    args, named = pytree.tree_map_only(
        torch.Tensor, torch.Tensor.contiguous, (args, dict(kwargs or {}))
    )
    with torch.no_grad():
        exported = torch.export.export(
            model, args, named, dynamic_shapes=dynamic_shapes, strict=False
        )
        exported = exported.run_decompositions(export_decompositions())
    program, device = _program_of(exported)
    for symbol, bounds in exported.range_constraints.items():
        lower, upper = int(bounds.lower), int(min(bounds.upper, 2**48))
        # torch.export assumes that a size is at least 2, and lets its result run on 0 and 1 too.
        program.bounds[str(symbol)] = lower if lower > 2 else 0, upper
    program.compile(device, settings).last_plan.save(os.fspath(path))
    return load(path, settings.runtime)


def _user_names(exported: ExportedProgram) -> dict[str, str]:
    """The name that the user's Dim gave to each symbol."""
    for node in exported.graph.find_nodes(op="placeholder"):
        for extent in getattr(example_of(node), "shape", ()):
            if isinstance(extent, torch.SymInt):
                env: Any = extent.node.shape_env
                names = {
                    str(symbol): env.source_name_to_debug_name.get(source.name, "")
                    for symbol, (source, *_) in env.var_to_sources.items()
                }
                return {symbol: name for symbol, name in names.items() if name.isidentifier()}
    return {}


def _leaf_names(tree: Any, path: tuple[str, ...]) -> Iterator[tuple[int, str]]:
    if isinstance(tree, int):
        name = "_".join(path)
        yield tree, name if name[:1].isalpha() else "_".join(("output", *path))
        return
    if hasattr(tree, "_asdict"):
        tree = tree._asdict()
    children = tree if isinstance(tree, list | tuple) else pytree.tree_leaves(tree)
    for key, child in tree.items() if isinstance(tree, Mapping) else enumerate(children):
        yield from _leaf_names(child, (*path, str(key)))


def _output_names(exported: ExportedProgram) -> list[str]:
    spec = exported.call_spec.out_spec
    numbered = pytree.tree_unflatten(range(spec.num_leaves), spec)
    return [name for _, name in sorted(_leaf_names(numbered, ()))]


def _contiguous(example: torch.Tensor) -> torch.Tensor:
    with example.fake_mode:  # type: ignore[attr-defined]
        return example.new_empty(example.shape)


def _program_of(exported: ExportedProgram) -> tuple[Program, torch.device]:
    signature = exported.graph_signature
    for spec in signature.output_specs:
        if spec.kind != OutputKind.USER_OUTPUT:
            raise Unsupported(f"an artifact has no state, but the model changes {spec.target}")
    translation = Translation(exported.graph_module)
    if translation.reasons:
        faults = {f"{node.target}: {reason}" for node, reason in translation.reasons.items()}
        raise Unsupported(
            "Plait must run the whole model to export it:\n  " + "\n  ".join(sorted(faults))
        )

    program = Program(_user_names(exported))
    weights = {**exported.state_dict, **exported.constants}
    for node, spec in zip(
        exported.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True
    ):
        if spec.kind == InputKind.USER_INPUT:
            if isinstance(example_of(node), torch.Tensor):
                program.add_input(translation.value(node), node.name, example_of(node))
        elif node.users:
            program.add_constant(translation.value(node), spec.target, weights[spec.target])
    for node, data in translation.constants.items():
        program.add_constant(translation.value(node), node.name, data)
    for node, spelling in translation.spellings.items():
        program.add_ops(node.name, spelling.emitter)

    results: Any = exported.graph.output_node().args[0]
    pairs = zip(results, _output_names(exported), strict=True)
    outputs = [
        (node, name)
        for node, name in pairs
        if isinstance(node, Node) and isinstance(example_of(node), torch.Tensor)
    ]
    if not outputs:
        raise ValueError("the model returns no tensor")
    for node, name in outputs:
        # A copy of its own lets an input be returned, or one value under two names.
        copy = Emitter(translation.ids, _contiguous(example_of(node)))
        value = copy.finish(translation.value(node), copy.out)
        program.add_ops(name, copy)
        program.add_output(value, name, copy.out)
    return program, example_of(outputs[0][0]).device
