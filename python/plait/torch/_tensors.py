"""PyTorch's tensors and symbolic sizes in Plait's terms."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch._C._dynamo import guards

from .. import Formula, Unsupported
from .._plan import RawPort, Recipe

DTYPE_NAMES = {
    torch.float32: "f32",
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.int64: "s64",
    torch.int32: "s32",
    torch.int8: "s8",
    torch.uint8: "u8",
    torch.bool: "boolean",
}
DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()} | {
    "f8_e4m3": torch.float8_e4m3fn,
    "f8_e5m2": torch.float8_e5m2,
}

_OPERATORS = {
    "Add": " + ",
    "Mul": " * ",
    "FloorDiv": " / ",
    "CleanDiv": " / ",
    "Mod": " % ",
    "PythonMod": " % ",
}


@functools.lru_cache(maxsize=4096)
def _formula(expression: sympy.Expr) -> str:
    kind = type(expression).__name__
    if expression.is_Integer or (expression.is_Symbol and expression.name.startswith("s")):
        return f"({expression})" if expression.is_negative else str(expression)
    if kind in _OPERATORS:
        return f"({_OPERATORS[kind].join(map(_formula, expression.args))})"
    if kind in ("Min", "Max"):
        return functools.reduce(
            lambda a, b: f"{kind.lower()}({a}, {b})", map(_formula, expression.args)
        )
    if kind in ("Pow", "PowByNatural") and expression.args[1].is_Integer and expression.args[1] > 0:
        return f"({' * '.join([_formula(expression.args[0])] * int(expression.args[1]))})"
    raise Unsupported(f"size {expression} depends on data or on real arithmetic")


def plain(value: Any, symbols: dict[str, int]) -> Any:
    """`value` with formulas for symbolic integers. Notes each symbol's example in `symbols`."""
    if isinstance(value, list | tuple):
        return [item if type(item) is int else plain(item, symbols) for item in value]
    if isinstance(value, torch.SymFloat | torch.SymBool):
        raise Unsupported(f"{value} is a symbolic value that is not an integer")
    if not isinstance(value, torch.SymInt):
        return value
    expression = value.node.expr
    if expression.is_Integer:
        return int(expression)
    formula = _formula(expression)
    shape_env: Any = value.node.shape_env
    examples = getattr(shape_env, "backed_var_to_val", None) or shape_env.var_to_val
    symbols.update((symbol.name, int(examples[symbol])) for symbol in expression.free_symbols)
    return Formula(formula)


def check_supported(tensor: torch.Tensor) -> None:
    if tensor.dtype not in DTYPE_NAMES:
        raise Unsupported(f"Plait does not compute in {tensor.dtype}")
    if tensor.device.type not in ("cpu", "cuda"):
        raise Unsupported(f"Plait does not run on {tensor.device.type}")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_neg():
        raise Unsupported("a tensor is not a plain strided one")
    if tensor.ndim > 12:
        raise Unsupported("a tensor has more than 12 dimensions")
    plain([*tensor.shape, *tensor.stride()], {})


@functools.cache
def recipe_for(device: str) -> Callable[[RawPort], Recipe]:
    """How a runner allocates its outputs on `device`."""

    def on_device(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    # The allocator that Inductor's generated code calls skips the dispatcher.
    allocate = on_device if device.startswith("cuda") else guards._empty_strided_cpu  # type: ignore[attr-defined]
    return lambda port: (allocate, (port[2], port[3], DTYPES[port[1]]))


def conform(arguments: tuple[Any, ...], ports: list[RawPort]) -> list[Any]:
    """Copies tensors to the strides that tracing predicted, which a few of PyTorch's ops miss."""
    conformed = list(arguments)
    for index, (_, _, shape, strides) in enumerate(ports):
        tensor = arguments[index]
        if tensor.shape == shape and tensor.stride() != strides and 0 not in strides:
            conformed[index] = tensor.new_empty_strided(shape, strides).copy_(tensor)
    return conformed
