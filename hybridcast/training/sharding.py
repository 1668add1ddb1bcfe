"""The strategy of `trainer=fsdp`, which divides the weights, gradients and optimiser state among the ranks."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning.fabric.utilities.apply_func import apply_to_collection
from lightning.pytorch.strategies import DDPStrategy
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard, register_fsdp_forward_method
from torch.distributed.tensor import DTensor

from hybridcast.layers.convolutions import ConvolutionBlock
from hybridcast.layers.stack import Block
from hybridcast.tasks.shards import placed_like, whole


class FullySharded(DDPStrategy):
    """Data-parallel training with torch's FSDP2 in the place of DDP.

    A block's weights are gathered only while it runs. The task's other weights are gathered for the length of a step.
    Weights of one number, such as a hybrid's global parameters, can't be divided, so every rank has them.
    Checkpoints hold whole tensors, exactly as those of one device do, so a run may resume on any number of ranks.
    Lightning's ModelParallelStrategy would write and read them itself, neither atomically nor through our migrations.
    """

    def model_to_device(self) -> None:
        """Shard the task. Its blocks move to the device one by one, so the device never holds them all whole."""
        task: Any = self.lightning_module
        scalars = {weight for weight in task.parameters() if not weight.ndim}
        mesh = init_device_mesh(self.root_device.type, (self.world_size,))
        for module in list(task.modules()):
            if isinstance(module, Block | ConvolutionBlock):
                fully_shard(module, mesh=mesh)
        fully_shard(task, mesh=mesh, reshard_after_forward=False, ignored_params=scalars)
        for step in ("training_step", "validation_step"):
            register_fsdp_forward_method(task, step)
        task.to(self.root_device)
        for weight in scalars:
            if weight.requires_grad:
                weight.register_hook(lambda gradient: self.reduce(gradient.clone()))

    def configure_ddp(self) -> None:
        """Leave the task unwrapped, since FSDP averages the gradients."""

    def validation_step(self, *args: Any, **kwargs: Any) -> Any:
        outputs = super().validation_step(*args, **kwargs)
        task: Any = self.lightning_module
        task.reshard()  # In training, the backward pass does this.
        return outputs

    def save_checkpoint(self, checkpoint: dict[str, Any], filepath: Any, storage_options: Any = None) -> None:
        def gathered(tensor: DTensor) -> torch.Tensor | None:
            values = whole(tensor.detach())
            return values.cpu() if self.is_global_zero else None

        super().save_checkpoint(apply_to_collection(checkpoint, DTensor, gathered), filepath, storage_options)

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        for optimizer, stored in zip(self.optimizers, checkpoint["optimizer_states"], strict=True):
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            for position, state in stored["state"].items():
                for name, value in state.items():
                    if torch.is_tensor(value) and value.shape == weights[position].shape:
                        state[name] = placed_like(value, weights[position])
        super().load_optimizer_state_dict(checkpoint)

    def teardown(self) -> None:
        """Leave the shards where they are, since they can't be moved off their devices."""
        assert self.cluster_environment is not None
        self.cluster_environment.teardown()
