"""How torch.compile with Plait behaves around the ops themselves."""

import copy
import json

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import plait
import plait.torch


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend="plait", dynamic=dynamic, options=options or None)


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 4))


def test_ops_that_plait_lacks_stay_with_pytorch():
    def function(x):
        return (x.exp().t().sort().values * 2).double().sin().float() + x.sum()

    x = torch.randn(3, 5)
    with plait.torch.report() as report:
        assert_close(compiled(function)(x), function(x))
    reasons = {left.op: left.reason for left in report.left_to_pytorch}
    assert "no rule" in reasons["aten.sort.default"]
    assert "float64" in reasons["aten.sin.default"]
    assert len(report.partitions) == 3


def test_one_graph_serves_every_shape():
    def function(x):
        return torch.cat([x[:, 1:], x.flip(1)], 1).softmax(-1).view(-1) * x.shape[0]

    fast = compiled(function, dynamic=True)
    with plait.torch.report() as report:
        for shape in ((3, 5), (4, 9), (17, 3)):
            x = torch.randn(shape)
            assert_close(fast(x), function(x))
    assert (len(report.partitions), report.left_to_pytorch) == (1, [])


@torch.no_grad()
def test_python_floats_may_change_in_a_dynamic_graph():
    model, x = (
        nn.Sequential(nn.LayerNorm(8, eps=0.1), nn.LocalResponseNorm(2)),
        torch.randn(3, 5, 8),
    )
    fast = compiled(model, dynamic=True)
    with plait.torch.report() as report:
        for alpha in (0.5, 3.0):
            model[1].alpha = alpha
            assert_close(fast(x), model(x))
    assert (len(report.partitions), report.left_to_pytorch) == (1, [])


def test_sizes_that_depend_on_data():
    def function(x):
        return x[x.exp() > 1].square().sum() + x

    x = torch.randn(9)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_close(compiled(function)(x), function(x))


@torch.no_grad()
def test_strided_inputs_give_eagers_values_and_strides():
    model, x = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU()), torch.randn(2, 3, 9, 18)
    for given in (
        x.contiguous(memory_format=torch.channels_last),
        x[..., 1::2],
        x[:1].expand_as(x),
    ):
        assert_close(compiled(model)(given), model(given), check_stride=True)


@pytest.mark.parametrize(
    ("pads", "value", "absorbed"),
    [((0, 1, 2, 0), 0, True), ((1, 1, 1, 1), 1, False), ((4, 0, -1, 0), 0, False)],
)
@pytest.mark.parametrize("groups", [1, 8])
@torch.no_grad()
def test_zeros_before_a_convolution_become_its_padding(pads, value, absorbed, groups):
    model = nn.Sequential(nn.ConstantPad2d(pads, value), nn.Conv2d(8, 8, 3, 2, groups=groups))
    x = torch.randn(2, 8, 9, 10)
    with plait.torch.report() as report:
        assert_close(compiled(model)(x), model(x))
    assert (" Pad " not in report.partitions[0].explain()) == absorbed


def test_mutated_inputs_and_aliased_outputs():
    def function(state, x):
        state[1:].mul_(x)
        y = state + 1
        return state.t(), y, y[0]

    state, x = torch.randn(3, 4), torch.randn(4)
    expected = function(state.clone(), x)
    view, y, row = compiled(function)(state, x)
    assert_close((view, y, row, state.t()), (*expected, expected[0]))
    assert (view.data_ptr(), row.data_ptr()) == (state.data_ptr(), y.data_ptr())


@torch.no_grad()
def test_changed_weights_are_never_stale():
    model, x = mlp(), torch.randn(5, 8)
    fast = compiled(model)
    fast(x)
    model[0].weight.data += 1
    assert_close(fast(x), model(x))
    model.load_state_dict(mlp().state_dict())
    assert_close(fast(x), model(x))


@pytest.mark.parametrize("inductor_freezes", [False, True])
@torch.no_grad()
def test_frozen_models_of_one_class_keep_their_own_weights(inductor_freezes):
    x = torch.randn(5, 8)
    for _ in range(3):
        model = mlp()
        # That setting makes Dynamo's graph hold the weights, and not take them.
        with (
            plait.torch.report() as report,
            torch._inductor.config.patch(freezing=inductor_freezes),
        ):
            assert_close(compiled(model, freeze=True)(x), model(x))
        assert len(json.loads(report.partitions[0].explain("json"))["inputs"]) == 1


@torch.no_grad()
def test_freezing_leaves_buffers_that_change():
    model, x = nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4)), torch.randn(5, 8)
    eager, fast = copy.deepcopy(model), compiled(model, freeze=True)
    for _ in range(3):
        assert_close((fast(x), model.state_dict()), (eager(x), eager.state_dict()))


@pytest.mark.parametrize("freeze", [False, True])
@torch.no_grad()
def test_weights_at_odd_addresses(freeze):
    model, x = mlp(), torch.randn(5, 8)
    for weight in model.parameters():
        moved = torch.frombuffer(bytearray(weight.nbytes + 1), dtype=weight.dtype, offset=1)
        weight.data = moved.view_as(weight).copy_(weight)
    assert_close(compiled(model, freeze=freeze)(x), model(x))


def test_a_cache_is_written_in_place():
    def step(cache, position, x):
        cache.index_copy_(1, position, x.exp())
        return cache.sum(1)

    cache, position, x = torch.randn(2, 9, 4), torch.tensor([3]), torch.randn(2, 1, 4)
    copy = cache.clone()
    with plait.torch.report() as report:
        assert_close((compiled(step)(cache, position, x), cache), (step(copy, position, x), copy))
    assert report.input_updates == ["aten.index_put_.default"]


def recorded_nthr(**options):
    with plait.torch.report() as report:
        compiled(lambda x: x.sin() + 1, **options)(torch.randn(9))
    return json.loads(report.partitions[0].explain("json"))["nthr"]


def test_follows_pytorchs_threads_unless_told_otherwise():
    before = torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            assert recorded_nthr() == count
    finally:
        torch.set_num_threads(before)
    assert recorded_nthr(runtime="tbb", threads=5) == 5
    with pytest.raises(Exception, match="fuze"):
        recorded_nthr(fuze=False)


def test_an_index_out_of_range_raises():
    lookup = compiled(nn.Embedding(4, 2))
    for index in (4, -1):
        with pytest.raises(ValueError, match="out of range"):
            lookup(torch.tensor([index]))


def test_dropout_follows_the_seed_and_its_gradient_follows_the_mask():
    x, drop = torch.ones(100, 100, requires_grad=True), compiled(nn.Dropout(0.25))
    torch.manual_seed(1)
    first, second = drop(x), drop(x)
    torch.manual_seed(1)
    assert torch.equal(drop(x), first)
    assert not torch.equal(first, second)
    assert abs((first == 0).float().mean() - 0.25) < 0.02
    assert_close(torch.autograd.grad(first.sum(), x)[0], first)


def train(rank, rendezvous):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=2)
    torch.manual_seed(rank)
    start, x, target = mlp(), torch.randn(6, 8), torch.randn(6, 4)
    losses = []
    for prepare in (compiled, lambda model: model):
        model = nn.parallel.DistributedDataParallel(copy.deepcopy(start))
        forward, optimiser = prepare(model), torch.optim.SGD(model.parameters(), 0.3)
        for _ in range(8):
            optimiser.zero_grad()
            loss = nn.functional.mse_loss(forward(x), target)
            loss.backward()
            optimiser.step()
        losses.append(loss)
    assert_close(*losses)
    torch.distributed.destroy_process_group()


def test_distributed_training_reaches_eagers_loss(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train, (tmp_path / "rendezvous",), nprocs=2)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.roll((3, -2), (2, 3)),
        lambda x: x.roll((1, 2, 20), (2, 2, 3)),
        lambda x: nn.functional.pad(x, [2, 1, 0, 3], "reflect"),
        lambda x: nn.functional.pad(x, [5, 5, 1, -1], "reflect"),
        lambda x: nn.functional.unfold(x, (2, 4), stride=(2, 4)),
        lambda x: nn.functional.unfold(x, (3, 2), dilation=(1, 2), padding=(1, 2), stride=(2, 3)),
    ],
)
def test_rearrangements_and_their_gradients(function, dynamic):
    x = torch.randn(2, 3, 6, 8, requires_grad=True)
    result, expected = compiled(function, dynamic)(x), function(x)
    assert_close(result, expected, check_stride=True)
    gradient = torch.randn_like(expected)
    assert_close(
        torch.autograd.grad(result, x, gradient), torch.autograd.grad(expected, x, gradient)
    )


def test_rolling_and_reflecting_index_no_elements():
    def function(x):
        return nn.functional.pad(x.roll((3, -2), (2, 3)), [2] * 4, "reflect")

    with plait.torch.report() as report:
        compiled(function)(torch.randn(2, 3, 8, 8, requires_grad=True)).sum().backward()
    assert len(report.partitions) == 2
    assert not any("kernel: gather" in partition.explain() for partition in report.partitions)
