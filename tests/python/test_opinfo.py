"""The rules, against eager mode on PyTorch's own samples. PLAIT_OPINFO_SAMPLES sets how many."""

import os
import random
from functools import partial
from itertools import islice

import pytest
import torch
from torch._subclasses.fake_tensor import DynamicOutputShapeException
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import plait.torch
from plait.torch._compiler import compile_graph
from plait.torch._decompositions import decompositions
from plait.torch._emitter import RULES
from plait.torch._program import Settings
from plait.torch._translation import mutates

SAMPLES = int(os.environ.get("PLAIT_OPINFO_SAMPLES", "3"))
FUNCTIONAL = """
    adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool2d avg_pool1d avg_pool2d avg_pool3d
    batch_norm conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d cross_entropy
    elu embedding gelu glu group_norm hardsigmoid hardswish hardtanh interpolate layer_norm
    leaky_relu linear max_pool1d max_pool2d max_pool3d mish mse_loss normalize pad prelu relu
    rms_norm scaled_dot_product_attention silu softplus unfold
"""
METHODS = """
    __getitem__ __rmod__ __rpow__ abs add addmm addmv all amax amin any arange argmax argmin
    as_strided as_strided_scatter atanh baddbmm bitwise_and bitwise_not bitwise_or bitwise_xor bmm
    cat ceil clamp clamp_max clamp_min clone constant_pad_nd cos cosh cumsum diagonal div dot eq erf
    exp exp2 expand expm1 fill flip float floor floor_divide fmax fmin fmod full full_like gather ge
    gt index_add index_copy index_put index_select int isinf isnan le linspace log log10 log1p log2
    log_softmax logical_and logical_not logical_or logical_xor logsumexp lt masked_fill matmul max
    maximum mean min minimum mm mul mv narrow_copy ne neg new_full new_ones new_zeros ones ones_like
    permute permute_copy pow prod reciprocal remainder repeat reshape roll round rsqrt rsub
    scalar_tensor scatter scatter_add select select_scatter sgn sigmoid sign sin sinh slice
    slice_scatter softmax split split_with_sizes sqrt squeeze stack sub sum t tan tanh transpose
    tril triu trunc unbind unbind_copy unfold unsqueeze var var_mean view view_copy where zeros
    zeros_like
"""
NAMES = {*METHODS.split(), *(f"nn.functional.{name}" for name in FUNCTIONAL.split())}
# One needs a GPU, and the other reads outside its input, which a copy of that input lacks.
SKIPPED = ("without_cudnn", "partial_views")
OPS = [op for op in op_db if op.name in NAMES and op.variant_test_name not in SKIPPED]
# What some samples of those ops reach, and PyTorch runs.
UNMAPPED = {
    "_upsample_inter_area2d",
    "adaptive_max_pool2d_backward",
    "cumprod",
    "diagonal_scatter",
    "embedding_renorm",
    "replication_pad1d_backward",
    "replication_pad2d_backward",
    "replication_pad3d_backward",
    "round",
    "scatter",
}
DROP_INS = {"nn.functional.interpolate": plait.torch.interpolate}
TOLERANCES = {torch.float32: 2e-4, torch.bfloat16: 4e-2}


def cases():
    for op in OPS:
        supported = op.supported_dtypes("cpu")
        for dtype in (torch.float32, torch.bfloat16, torch.int64, torch.bool):
            if dtype in supported:
                yield pytest.param(op, dtype, False, id=f"{op.full_name}-{dtype}")
        if op.supports_autograd and torch.float32 in supported:
            yield pytest.param(op, torch.float32, True, id=f"{op.full_name}-gradient")


def as_function(op, sample, gradients):
    leaves, spec = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))

    def function(call, *tensors):
        given = iter(tensors)
        values = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        first, args, kwargs = pytree.tree_unflatten(values, spec)
        results = pytree.tree_leaves(call(first, *args, **kwargs))
        outputs = [y for y in results if gradients and y.requires_grad]
        if not outputs:
            return results
        weights = [torch.arange(y.numel()).view(y.shape).cos() for y in outputs]
        inputs = [x for x in tensors if x.requires_grad]
        return [
            g
            for g in torch.autograd.grad(outputs, inputs, weights, allow_unused=True)
            if g is not None
        ]

    return function, [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def copies(tensors):
    return [x.detach().clone().requires_grad_(x.requires_grad) for x in tensors]


def trace(function, tensors):
    traced = make_fx(function, decompositions(), "fake")(*copies(tensors))
    if any(map(mutates, traced.graph.nodes)):
        pure = torch.func.functionalize(traced)
        traced = make_fx(pure, decompositions(), "fake")(*(x.detach() for x in copies(tensors)))
    traced.graph.eliminate_dead_code()
    return traced


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("op", "dtype", "gradients"), list(cases()))
def test_matches_eager(op, dtype, gradients):
    samples = islice(op.sample_inputs("cpu", dtype, requires_grad=gradients), 20 * SAMPLES)
    samples = [sample for sample in samples if not sample.kwargs.get("dropout_p")]
    count = SAMPLES if dtype == torch.float32 and not gradients else SAMPLES // 2
    for sample in random.Random(0).sample(samples, min(count, len(samples))):
        function, tensors = as_function(op, sample, gradients)
        candidates = [function(op.op, *copies(tensors))]
        if dtype == torch.bfloat16:
            # Eager mode rounds more often than Plait does, so its f32 result counts too.
            widened = [x.float() if x.dtype == dtype else x for x in copies(tensors)]
            candidates.append(function(op.op, *widened))
        try:
            traced = trace(partial(function, DROP_INS.get(op.name, op.op)), tensors)
        except (DynamicOutputShapeException, GuardOnDataDependentSymNode):
            continue
        with torch.no_grad(), plait.torch.report() as report:
            actual = compile_graph(traced, Settings(), {})(*copies(tensors))
        check(actual, candidates, TOLERANCES.get(dtype, 2e-4), sample)
        for left in report.left_to_pytorch:
            assert "refused" not in left.reason
            assert "no rule" not in left.reason or left.op.split(".")[1] in UNMAPPED, left


def check(actual, candidates, tolerance, sample):
    for index, result in enumerate(actual):
        assert result.dtype == candidates[0][index].dtype
        faults = []
        for candidate in candidates:
            expected = candidate[index].detach().to(result.dtype)
            limits = {}
            if result.is_floating_point():
                finite = expected.float().nan_to_num(0, 0, 0).abs()
                limits = {
                    "rtol": tolerance,
                    "atol": tolerance * (1 + finite.mean().nan_to_num().item()),
                }
            try:
                torch.testing.assert_close(result.detach(), expected, equal_nan=True, **limits)
            except AssertionError as fault:
                faults.append(fault)
        assert len(faults) < len(candidates), f"{sample.summary()}: {faults[0]}"


def test_scalar_overloads_that_the_samples_miss():
    def function(x, n):
        bits = n & 6, n | 9, n ^ 5
        return *bits, n % -3, 7 % x, 2**x, x.clamp_max(0.5), n.div(3, rounding_mode="floor")

    tensors = torch.randn(7), torch.arange(-3, 4)
    with plait.torch.report() as report:
        actual = torch.compile(function, backend="plait")(*tensors)
    torch.testing.assert_close(actual, function(*tensors))
    assert report.left_to_pytorch == []


def test_every_rule_names_an_operator():
    for name in RULES:
        namespace, _, qualified = name.partition("::")
        packet, _, overload = qualified.partition(".")
        assert (
            getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default").name()
            == name
        )
