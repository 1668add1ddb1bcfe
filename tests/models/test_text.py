import pytest
import torch
import torch.nn.functional as F

from hybridcast.layers.stack import TransformerConfig
from hybridcast.models.layouts import DocumentLayout, TranslationLayout
from hybridcast.models.text import END, PAD, BagOfTokens, DocumentClassifier, Translator
from tests.running import stirred

CLASSIC = {"norm": "layer", "feed_forward": "relu", "bias": True, "rope": False}
SHORT, LONG = torch.tensor([[5, 9, 7, END]]), torch.tensor([[6, 4, 8, 10, 11, 5, END]])
BOTH = torch.cat([F.pad(SHORT, (0, 3)), LONG])


@pytest.fixture(params=[{"kv_heads": 1}, CLASSIC], ids=["modern", "classic"])
def config(request):
    torch.manual_seed(0)
    return TransformerConfig(width=16, depth=2, heads=2, multiple_of=8, **request.param)


@pytest.mark.parametrize("shortcut", [False, True])
def test_padding_changes_no_class(config, shortcut):
    network = stirred(DocumentClassifier(DocumentLayout(12, 20, 3), config, shortcut=shortcut))
    torch.testing.assert_close(network(BOTH), torch.cat([network(SHORT), network(LONG)]))
    assert not torch.allclose(network(SHORT), network(SHORT[:, [1, 0, 2, 3]]), atol=1e-3)
    assert network(torch.full((1, 3), PAD)).isfinite().all()


def test_a_bag_counts_each_token_and_each_ordered_pair_once():
    bag = stirred(BagOfTokens(DocumentLayout(300, 20, 3)))
    torch.testing.assert_close(bag(torch.tensor([[5, 9, 5, END]])), bag(torch.tensor([[5, 9, 5, 9, 5, END]])))
    assert not torch.allclose(bag(SHORT), bag(SHORT[:, [1, 0, 2, 3]]), atol=1e-3)
    bag(BOTH)[0, 0].backward()
    shares = bag.weight.grad[:, 0]
    assert shares[:300].nonzero().flatten().tolist() == [END, 5, 7, 9]
    assert shares[shares != 0].tolist() == pytest.approx([8 / 7**0.5] * 7)


def test_padding_changes_no_translation(config):
    network = stirred(Translator(TranslationLayout(12, 30), config))
    torch.testing.assert_close(network(BOTH, BOTH)[:1, :4], network(SHORT, SHORT))
    alone, together = network.greedy(SHORT)[0], network.greedy(BOTH)[0]
    assert together.tolist() == alone.tolist() + [PAD] * (len(together) - len(alone))


def test_teacher_forcing_never_shows_a_token_its_own_answer(config):
    network, other = stirred(Translator(TranslationLayout(12, 30), config)), LONG.clone()
    other[0, 3] = 7
    first, second = network(SHORT, LONG), network(SHORT, other)
    torch.testing.assert_close(first[:, :4], second[:, :4])
    assert not torch.allclose(first[:, 4], second[:, 4], atol=1e-3)


def test_greedy_decoding_takes_teacher_forcings_best_token_each_time(config):
    network = stirred(Translator(TranslationLayout(12, 30), config))
    written = network.greedy(LONG)
    assert torch.equal(END + network(LONG, written)[..., END:].argmax(dim=2), written)
