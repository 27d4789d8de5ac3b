"""Times a PyTorch model with `permute().contiguous()`, and with `ops.permute` in its place."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from benchmarks.markers import rewrite, table
from swizgen import ops
from swizgen.runtime.device import current_device, median_seconds

CHANNELS, HEADS, WINDOW, SIDE = 192, 6, 7, 56

Permute = Callable[[Tensor, tuple[int, ...]], Tensor]


def contiguous(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    return x.permute(axes).contiguous()


class Block(nn.Module):
    """This is attention within the windows of a feature map, as in Swin. It permutes six times."""

    def __init__(self, permute: Permute) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.permute, self.norm = permute, nn.LayerNorm(CHANNELS)
        self.qkv, self.project = nn.Linear(CHANNELS, 3 * CHANNELS), nn.Linear(CHANNELS, CHANNELS)

    def forward(self, x: Tensor) -> Tensor:
        permute, across, tokens = self.permute, SIDE // WINDOW, WINDOW * WINDOW
        y = self.norm(permute(x, (0, 2, 3, 1)))
        y = permute(y.view(-1, across, WINDOW, across, WINDOW, CHANNELS), (0, 1, 3, 2, 4, 5))
        y = self.qkv(y).view(-1, tokens, 3, HEADS, CHANNELS // HEADS)
        y = nn.functional.scaled_dot_product_attention(*permute(y, (2, 0, 3, 1, 4)))
        y = self.project(permute(y, (0, 2, 1, 3)).view(-1, tokens, CHANNELS))
        y = permute(y.view(-1, across, across, WINDOW, WINDOW, CHANNELS), (0, 1, 3, 2, 4, 5))
        return x + permute(y.view(-1, SIDE, SIDE, CHANNELS), (0, 3, 1, 2))


def infer(model: nn.Module, x: Tensor) -> Tensor:
    with torch.no_grad(), torch.autocast("cuda", torch.bfloat16):
        return model(x)


def train(model: nn.Module, x: Tensor) -> Tensor:
    with torch.autocast("cuda", torch.bfloat16):
        y = model(x := x.detach().requires_grad_())
    return torch.autograd.grad(y, [x, *model.parameters()], x)[0]


def main() -> None:
    # It goes wrong on gradients of one shape with two sets of strides: see docs/use-the-kernels.md.
    torch.backends.cuda.enable_cudnn_sdp(False)
    models, rows = [Block(each).cuda() for each in (contiguous, ops.permute)], []
    for title, step, batch, wrap in [
        ("Forward", infer, 64, None),
        ("Forward and backward", train, 64, None),
        ("Forward", infer, 1, None),
        ("Forward and backward", train, 1, None),
        ("Forward, under `torch.compile`", infer, 64, torch.compile),
    ]:
        x = torch.randn(batch, CHANNELS, SIDE, SIDE, device="cuda")
        calls = [partial(step, wrap(model) if wrap else model, x) for model in models]
        torch.testing.assert_close(*(call() for call in calls), atol=0.02, rtol=0.02)
        before, after = median_seconds(current_device(), calls)
        milliseconds = (f"{1e3 * each:.2f} ms" for each in (before, after))
        rows.append([title, batch, *milliseconds, f"**{before / after:.2f}**"])
    header = ["", "batch", "`permute().contiguous()`", "`ops.permute`", "times as fast"]
    rewrite({"model": table(header, rows)})


if __name__ == "__main__":
    main()
