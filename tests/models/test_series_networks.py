import pytest
import torch

from hybridcast.layers.embeddings import trailing_means
from hybridcast.layers.noise import SIZE, Noise
from hybridcast.layers.stack import TransformerConfig
from hybridcast.models.layouts import SeriesLayout
from hybridcast.models.series import LSTM, Copies, Encoder, Framing, Seq2Seq
from tests.running import stirred

# Two targets and a forcing; 7 steps seen and 5 forecast.
LAYOUT = SeriesLayout(3, 1, 2, outputs=2, history=7, horizon=5, targets=2)
every_network = pytest.mark.parametrize("kind", [Encoder, Seq2Seq, LSTM])


def build(kind, config=None, **framing):
    torch.manual_seed(0)
    config = TransformerConfig(width=16, depth=1, heads=2, multiple_of=8, **config or {})
    framing = Framing(**framing)
    return LSTM(LAYOUT, framing, width=16) if kind is LSTM else kind(LAYOUT, config, framing)


@pytest.fixture
def inputs():
    torch.manual_seed(1)
    return torch.randn(3, 7, 4), torch.randn(1, 5, 4), torch.randn(2, 1, 4)


@every_network
@pytest.mark.parametrize("framing", [{}, {"patch": 3}, {"patch": 4, "stride": 2}, {"patch": 16}])
def test_the_whole_horizon_comes_from_every_input_of_its_own_sample(kind, framing, inputs):
    output = stirred(build(kind, **framing))(*(part.requires_grad_() for part in inputs))
    assert output.shape == (2, 5, 4)
    output[..., 0].sum().backward()
    for part in inputs:
        assert part.grad[..., 0].all()
        assert not part.grad[..., 1:].any()


@pytest.mark.parametrize("kind", [Encoder, Seq2Seq])
@pytest.mark.parametrize(
    "config", [{}, {"rope": False, "position": "sinusoidal"}, {"rope": False, "position": "learned"}]
)
def test_transformers_know_the_order_of_the_history_and_the_lead(kind, config, inputs):
    network, (past, future, statics) = stirred(build(kind, config)), inputs
    assert not torch.allclose(network(past.flip(1), future, statics), network(*inputs), atol=1e-3)
    assert network(past, torch.ones_like(future), statics).diff(dim=1).abs().amax(dim=(0, 2)).min() > 1e-3


@pytest.mark.parametrize("kind", [Seq2Seq, LSTM])
def test_a_decoder_leaves_earlier_leads_alone(kind, inputs):
    network, (past, future, statics) = stirred(build(kind)), inputs
    changed = network(past, future.index_fill(1, torch.tensor(3), 9.0), statics)
    assert (changed != network(*inputs)).any(2).any(0).tolist() == [False, False, False, True, True]


@every_network
def test_a_relative_network_starts_as_persistence(kind, inputs):
    torch.testing.assert_close(build(kind, relative=True)(*inputs), inputs[0][:2, -1:].expand(2, 5, 4))


@every_network
@pytest.mark.parametrize("relative", [False, True])
def test_a_normalised_forecast_follows_the_scale_and_level_of_its_window(kind, relative, inputs):
    network, (past, future, statics) = stirred(build(kind, normalize=True, relative=relative)), inputs
    moved = torch.cat([3 * past[:2] + 20, past[2:]])
    torch.testing.assert_close(network(moved, future, statics), 3 * network(*inputs) + 20, atol=1e-3, rtol=0)
    assert network(torch.ones_like(past), future, statics).isfinite().all()


@every_network
@pytest.mark.parametrize("independent", [False, True])
def test_an_independent_target_sees_no_other(kind, independent, inputs):
    network, (past, future, statics) = stirred(build(kind, independent=independent)), inputs
    changed = network(past.index_fill(0, torch.tensor(1), 9.0), future, statics)
    assert (changed != network(*inputs)).flatten(1).any(1).tolist() == [not independent, True]


def test_trailing_means_use_the_steps_there_are():
    means = trailing_means(torch.tensor([2.0, 4, 9, 1])[None, :, None], [2, 9])
    assert means[0].T.tolist() == [[2, 4, 9, 1], [2, 3, 6.5, 5], [2, 3, 5, 4]]


def test_an_lstms_copies_train_apart_and_are_averaged():
    network = stirred(LSTM(SeriesLayout(2, 2, 1, 1, 5, 3, causal=True), Framing(), width=8, copies=3))
    inputs = torch.randn(2, 5, 1), torch.randn(2, 3, 1), torch.randn(1, 1, 1)
    together = network(*inputs)
    apart = network.train()(*(part.expand(-1, -1, 3) for part in inputs))
    assert apart.std(dim=2).min() > 1e-3
    torch.testing.assert_close(apart.mean(dim=2, keepdim=True), together)


def test_copies_share_a_training_batch_and_are_otherwise_averaged(inputs):
    copies = Copies(stirred(build(Encoder), seed) for seed in range(3))
    each = torch.stack([network(*inputs) for network in copies])
    torch.testing.assert_close(copies.eval()(*inputs), each.mean(0))
    shares = [each[copy, ..., sample] for sample, copy in enumerate([0, 0, 1, 2])]
    torch.testing.assert_close(copies.train()(*inputs), torch.stack(shares, dim=2))
    torch.testing.assert_close(copies(*(part[..., :2] for part in inputs)), each.mean(0)[..., :2])


def test_under_noise_it_is_the_mean_of_the_copies_that_trains(inputs):
    copies = Copies(stirred(build(Encoder), seed) for seed in range(3))
    with Noise(copies).playing(torch.randn(1, 4, SIZE)):
        torch.testing.assert_close(copies.train()(*inputs), copies.eval()(*inputs))
