import pytest
import torch

from hybridcast.core.settings import OptimizerSettings
from hybridcast.tasks.optimizers import NEWTON_SCHULZ_COEFFICIENTS, build_optimizer, orthogonalise


@pytest.mark.parametrize("shape", [(24, 30), (24, 200), (200, 24)])
def test_orthogonalising_applies_the_polynomial_to_each_singular_value_however_small(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(2, *shape, dtype=torch.float64), full_matrices=False)
    values = torch.cat([torch.logspace(0, -5, 20), torch.zeros(4)]).double()
    expected, (a, b, c) = values / values.norm(), NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(5):
        expected = a * expected + b * expected**3 + c * expected**5
    found = orthogonalise((left * values @ right).float())
    torch.testing.assert_close(found.double(), left * expected @ right, rtol=0, atol=1e-4)


def test_the_groups_that_are_not_orthogonal_take_the_steps_of_adamw():
    torch.manual_seed(0)
    ours = [torch.randn(shape, requires_grad=True) for shape in ((37,), (5, 19))]
    theirs = [weight.detach().clone().requires_grad_() for weight in ours]
    optimizers = (
        build_optimizer(OptimizerSettings(lr=0.1, weight_decay=0.3), [{"params": ours}]),
        torch.optim.AdamW(theirs, lr=0.1, weight_decay=0.3, betas=(0.9, 0.95), foreach=False),
    )
    for _ in range(3):
        for weights, optimizer in zip((ours, theirs), optimizers, strict=True):
            optimizer.zero_grad()
            sum(weight.t().sin().sum() for weight in weights).backward()
            optimizer.step()
    torch.testing.assert_close(ours, theirs)


def test_a_state_from_a_cpu_leaves_another_device_its_own_kernels():
    on_cpu, elsewhere = (
        build_optimizer(OptimizerSettings(), [{"params": [torch.zeros(3, device=device, requires_grad=True)]}])
        for device in ("cpu", "meta")
    )
    elsewhere.load_state_dict(on_cpu.state_dict())
    assert on_cpu.param_groups[0]["fused"]
    assert not elsewhere.param_groups[0]["fused"]
