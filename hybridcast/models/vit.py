"""The vision-to-vision transformer."""

from torch import Tensor

from hybridcast.layers.patches import PatchUnembedding
from hybridcast.layers.stack import TransformerConfig
from hybridcast.models.layouts import MapLayout
from hybridcast.models.vision import Patching, VisionNetwork


class VisionToVision(VisionNetwork):
    """Patches, positions, blocks, norm and un-embedding. The steps of the history are channels of one map."""

    def __init__(self, layout: MapLayout, config: TransformerConfig, patching: Patching) -> None:
        super().__init__(layout, layout.inputs, config, patching)
        if patching.steps > 1:
            raise ValueError("its patches span the whole history already. Give patch=[rows,columns]")
        self.head = PatchUnembedding(config.width, layout.outputs, self.embedding.patch)

    def forward(self, maps: Tensor) -> Tensor:
        tokens = self.encoder(self.position(self.embedding(maps)), angles=self.angles)
        return self.head(tokens, maps.shape[-2:])
