"""The first two stages of ResNet-18, whose ImageNet features generalize to unseen content."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

FEATURE_COUNT = 256
# Each frame is scaled to this mean, which makes the features independent of the exposure. It is
# also ImageNet's mean.
MEAN_LEVEL = 0.45
MAX_LEVEL = 1.3
LEVEL_DEVIATION = 0.225
LEVEL_OFFSET = 4 / 255  # Keeps a black frame's scale and logarithm finite.


class _Block(nn.Module):
    def __init__(self, in_width: int, width: int) -> None:
        super().__init__()
        stride = width // in_width
        self.first = nn.Conv2d(in_width, width, 3, stride, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)
        self.skip = nn.Conv2d(in_width, width, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        return F.relu(self.second(self.first(features).relu_()) + self.skip(features))


class Backbone(nn.Module):
    """Maps (batch, 3, side, side) in [0, 1] to (batch, `FEATURE_COUNT`). It is never trained."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 64, 7, 2, padding=3)
        self.blocks = nn.Sequential(
            _Block(64, 64), _Block(64, 64), _Block(64, 128), _Block(128, 128)
        )
        self.requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        levels = images + LEVEL_OFFSET
        levels = (levels * (MEAN_LEVEL / levels.mean((1, 2, 3), keepdim=True))).clamp(max=MAX_LEVEL)
        planes = (levels - MEAN_LEVEL) / LEVEL_DEVIATION
        stem = self.stem(planes.contiguous(memory_format=torch.channels_last)).relu_()
        features = self.blocks(F.max_pool2d(stem, 3, 2, 1))
        return torch.cat([features.mean((2, 3)), features.amax((2, 3))], dim=1)

    def copy_resnet(self, resnet: nn.Module) -> None:
        """Take the weights of timm's `resnet`, with batch normalization folded in, as float16."""
        sources = {"stem": ("conv1", "bn1")}
        for index, name in enumerate(("layer1.0", "layer1.1", "layer2.0", "layer2.1")):
            sources[f"blocks.{index}.first"] = (f"{name}.conv1", f"{name}.bn1")
            sources[f"blocks.{index}.second"] = (f"{name}.conv2", f"{name}.bn2")
        sources["blocks.2.skip"] = ("layer2.0.downsample.0", "layer2.0.downsample.1")
        modules = dict(resnet.eval().named_modules())
        for name, (convolution, normalization) in sources.items():
            fused = fuse_conv_bn_eval(modules[convolution], modules[normalization])
            self.get_submodule(name).load_state_dict(fused.half().state_dict())
