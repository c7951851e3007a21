"""A super-resolution network that doubles the size of a generated object."""

from torch import Tensor, nn
from torch.nn import functional

from semcam_export.models.layers import Conv

_WIDTH = 24
_DEPTH = 4


class Upsampler(nn.Module):
    """Predicts the residual to add to the bicubic 2x upscaling of an image in [-1, 1]."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for in_channels in [3] + [_WIDTH] * (_DEPTH - 1):
            self.layers.extend([Conv(in_channels, _WIDTH, kernel_size=3, gain=1.4), nn.ReLU()])
        self.head = Conv(_WIDTH, 3 * 4, kernel_size=3, gain=0.05)

    def forward(self, picture: Tensor) -> tuple[Tensor]:
        return (functional.pixel_shuffle(self.head(self.layers(picture)), 2).float(),)
