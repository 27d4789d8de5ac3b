"""Launches kernels of PyTorch, cuBLAS, cuDNN, cuFFT, CuPy and Triton, on small seeded inputs.

python -m benchmarks.programs.libraries GROUP...
"""

import sys

import cupy
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

FLOATS = torch.float32, torch.float16, torch.float64


def random(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype).cuda().requires_grad_()


def with_gradient(result: torch.Tensor) -> None:
    result.backward(torch.ones_like(result))


def sorts_and_scans() -> None:
    for dtype in FLOATS:
        for shape in (8, 100), (8, 1000), (4, 4000), (30_000,):
            x = random(*shape, dtype=dtype).detach()
            x.sort()
            x.cumsum(-1)
        x = random(8, 1000, dtype=dtype).detach()
        x.topk(20)
        x.cummax(-1)
        x.kthvalue(7)
        x.sum(), x.sum(0), x.argmax(1), x.std(1)
    numbers = torch.randint(100, (20_000,)).cuda()
    numbers.unique(return_counts=True), numbers.bincount(), numbers.nonzero()
    numbers[:4000].view(8, -1).mode()
    numbers.float().histc(64)


def layer_norms() -> None:
    for width in 768, 5001:
        x, weight = random(64, width), random(width)
        with_gradient(F.layer_norm(x, [width], weight, weight))
        with_gradient(F.rms_norm(x, [width], weight))
        x.softmax(-1)


def other_layers() -> None:
    image, weight = random(4, 16, 24, 24), random(16)
    with_gradient(F.group_norm(image, 4, weight, weight))
    with_gradient(F.batch_norm(image, None, None, weight, weight, training=True))
    F.cross_entropy(random(64, 3000), torch.randint(3000, (64,)).cuda()).backward()
    with_gradient(F.embedding(torch.randint(500, (256,)).cuda(), random(500, 128)))


def attention() -> None:
    backends = torch.nn.attention.SDPBackend
    for backend in backends.FLASH_ATTENTION, backends.EFFICIENT_ATTENTION, backends.CUDNN_ATTENTION:
        for width, length in (64, 256), (96, 200), (128, 256):
            q, k, v = (random(1, 2, length, width, dtype=torch.float16) for _ in "qkv")
            with torch.nn.attention.sdpa_kernel(backend):
                with_gradient(F.scaled_dot_product_attention(q, k, v, is_causal=width == 128))
    with_gradient(F.scaled_dot_product_attention(*(random(1, 2, 128, 64) for _ in "qkv")))


def products() -> None:
    for dtype in FLOATS:
        for m, n, k in (256, 256, 256), (130, 70, 50), (301, 203, 101), (1, 512, 512):
            with_gradient(random(m, k, dtype=dtype) @ random(k, n, dtype=dtype))


def convolutions() -> None:
    for dtype in torch.float32, torch.float16:
        for channels, size, stride in (3, 7, 2), (32, 3, 1):
            image = random(2, channels, 32, 32, dtype=dtype)
            with_gradient(
                F.conv2d(image, random(32, channels, size, size, dtype=dtype), None, stride)
            )


def transforms() -> None:
    for dtype in torch.complex64, torch.complex128:
        for length in 64, 243, 1000, 1024, 4096, 97:
            torch.fft.fft(random(8, length, dtype=dtype).detach())
    torch.fft.rfft2(random(128, 256).detach())


def in_cupy() -> None:
    x = cupy.asarray(torch.randn(64, 500).numpy())
    x.max(0), x.cumsum(1), x.argmin(1), x.var(1), x.astype("i4").sum()


@triton.jit
def multiply(a: tl.tensor, b: tl.tensor, c: tl.tensor, n: tl.constexpr, side: tl.constexpr) -> None:
    at = tl.arange(0, side)
    rows, cols = (tl.program_id(0) * side + at)[:, None], (tl.program_id(1) * side + at)[None, :]
    total = tl.zeros((side, side), tl.float32)
    for k in range(0, n, side):
        left, right = (
            tl.load(a + rows * n + k + at[None, :]),
            tl.load(b + (k + at[:, None]) * n + cols),
        )
        total = tl.dot(left, right, total)
    tl.store(c + rows * n + cols, total)


@triton.jit
def transpose(x: tl.tensor, y: tl.tensor, n: tl.constexpr) -> None:
    rows, cols = tl.arange(0, n)[:, None], tl.arange(0, n)[None, :]
    tl.store(y + cols * n + rows, tl.load(x + rows * n + cols))


@triton.jit
def normalize(x: tl.tensor, y: tl.tensor, n: tl.constexpr) -> None:
    at = tl.program_id(0) * n + tl.arange(0, n)
    row = tl.sort(tl.load(x + at))
    tl.store(y + at, tl.cumsum(row, 0) / tl.sum(row, 0))


def in_triton() -> None:
    a, b = (random(256, 256, dtype=torch.float16).detach() for _ in "ab")
    out = torch.empty(256, 256, device="cuda")
    multiply[8, 8](a, b, out, 256, 32)
    transpose[(1,)](out, torch.empty_like(out), 64)
    normalize[(4,)](out, torch.empty_like(out), 1024)


GROUPS = {
    "pytorch": [sorts_and_scans, layer_norms],
    "others": [in_triton, in_cupy, attention, transforms, convolutions, products, other_layers],
}

if __name__ == "__main__":
    for group in sys.argv[1:]:
        torch.manual_seed(0)
        for part in GROUPS[group]:
            part()
    torch.cuda.synchronize()
