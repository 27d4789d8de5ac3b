"""The problems that the permute benchmarks time."""

import math
import random
from typing import NamedTuple


class Case(NamedTuple):
    size: int  # bytes in an element
    shape: tuple[int, ...]
    axes: tuple[int, ...]

    @property
    def problem(self) -> str:
        shape = "\N{MULTIPLICATION SIGN}".join(map(str, self.shape))
        return f"{shape}, ({','.join(map(str, self.axes))})"

    def __str__(self) -> str:
        return f"{self.size} B, {self.problem}"


CASES = [
    Case(4, (8192, 8192), (1, 0)),
    Case(4, (16384, 16384), (1, 0)),
    Case(2, (16384, 16384), (1, 0)),
    Case(1, (16384, 16384), (1, 0)),
    Case(8, (8192, 8192), (1, 0)),
    Case(4, (8191, 8193), (1, 0)),
    Case(2, (16383, 16385), (1, 0)),
    Case(1, (16383, 16385), (1, 0)),
    Case(2, (50257, 4096), (1, 0)),
    Case(4, (16777216, 3), (1, 0)),
    Case(4, (3, 16777216), (1, 0)),
    Case(2, (256, 256, 56, 56), (0, 2, 3, 1)),
    Case(2, (1024, 7, 7, 2048), (0, 3, 1, 2)),
    Case(1, (128, 1080, 960, 3), (0, 3, 1, 2)),
    Case(2, (16, 4096, 32, 128), (0, 2, 1, 3)),
    Case(2, (16, 4096, 32, 128), (0, 2, 3, 1)),
    Case(4, (96, 96, 96, 96), (3, 2, 1, 0)),
    Case(4, (32, 15, 15, 32, 15, 15), (5, 3, 1, 4, 0, 2)),
]

# Permutes that models make, of 1 to 50 MB.
SMALL = {
    "GPT-2, split heads": Case(2, (1, 1024, 12, 64), (0, 2, 1, 3)),
    "Llama, split heads": Case(2, (1, 1536, 32, 128), (0, 2, 1, 3)),
    "Llama, merge heads": Case(2, (1, 32, 4096, 128), (0, 2, 1, 3)),
    "BERT, keys transposed": Case(2, (8, 512, 12, 64), (0, 2, 3, 1)),
    "ViT, packed QKV": Case(2, (8, 197, 3, 12, 64), (2, 0, 3, 1, 4)),
    "ViT, keys transposed": Case(2, (16, 197, 12, 64), (0, 2, 3, 1)),
    "ViT, patches of 16": Case(2, (32, 3, 14, 16, 14, 16), (0, 2, 4, 1, 3, 5)),
    "CLIP, patches of 14": Case(2, (8, 3, 24, 14, 24, 14), (0, 2, 4, 1, 3, 5)),
    "Swin, windows": Case(2, (8, 8, 7, 8, 7, 96), (0, 1, 3, 2, 4, 5)),
    "Swin, heads": Case(2, (256, 49, 3, 32), (0, 2, 1, 3)),
    "1080p frames to planes": Case(1, (2, 1080, 1920, 3), (0, 3, 1, 2)),
    "720p planes to a frame": Case(1, (1, 3, 720, 1280), (0, 2, 3, 1)),
    "ImageNet batch to planes": Case(1, (32, 224, 224, 3), (0, 3, 1, 2)),
    "Inception batch to planes": Case(1, (16, 299, 299, 3), (0, 3, 1, 2)),
    "Float images to channels last": Case(4, (8, 3, 256, 256), (0, 2, 3, 1)),
    "ResNet stage 1 to channels last": Case(2, (16, 256, 56, 56), (0, 2, 3, 1)),
    "ResNet stage 3 to channels last": Case(2, (16, 1024, 14, 14), (0, 2, 3, 1)),
    "ResNet stage 4 to channels first": Case(2, (32, 7, 7, 2048), (0, 3, 1, 2)),
    "Pixel shuffle": Case(2, (1, 64, 2, 2, 180, 320), (0, 1, 4, 2, 5, 3)),
    "YOLOv8 head": Case(4, (2, 84, 8400), (0, 2, 1)),
    "Whisper spectrograms": Case(4, (4, 128, 3000), (0, 2, 1)),
    "Convolution weights": Case(4, (512, 512, 3, 3), (0, 2, 3, 1)),
    "Linear weights": Case(2, (3072, 768), (1, 0)),
    "int8 weights": Case(1, (4096, 11008), (1, 0)),
    "Point cloud": Case(4, (16, 16384, 3), (0, 2, 1)),
}

# The type, the type converted to, a scale, the shape and the axes.
FUSED = [
    ("float32", "float32", None, (2**28,), (0,)),
    ("uint8", "uint8", None, (2**29 + 3,), (0,)),
    ("float32", "bfloat16", None, (2**28,), (0,)),
    ("float32", "float16", None, (16384, 8192), (1, 0)),
    ("float16", "float32", None, (16384, 8192), (1, 0)),
    ("float32", "bfloat16", 0.5, (16383, 8193), (1, 0)),
    ("bfloat16", "float8_e4m3fn", 0.5, (16384, 16384), (1, 0)),
    ("uint8", "float32", 1 / 255, (64, 1080, 960, 3), (0, 3, 1, 2)),
    ("uint8", "float16", 1 / 255, (64, 1080, 960, 3), (0, 3, 1, 2)),
    ("float32", "float16", 0.125, (8, 4096, 32, 128), (0, 2, 1, 3)),
]


def random_case(rng: random.Random) -> Case:
    """Return a case of about 200 to 500 MB, of rank 2 to 6, in any order but its own.

    The logarithm of the size is shared out at random among the axes. In half the cases the longer
    ones are then rounded to multiples of 16.
    """
    size, rank = rng.choice([1, 2, 4, 8]), rng.randint(2, 6)
    elements, rounded = rng.uniform(2e8, 5e8) / size, rng.random() < 0.5
    shares = [rng.uniform(0.1, 1) for _ in range(rank)]
    shape = [max(round(elements ** (share / sum(shares))), 2) for share in shares]
    longest = shape.index(max(shape))
    shape = [round(n / 16) * 16 if rounded and n > 16 else n for n in shape]
    shape[longest] = round(shape[longest] * elements / math.prod(shape))
    if rounded:
        shape[longest] += -shape[longest] % 16
    axes = list(range(rank))
    while axes == sorted(axes):
        rng.shuffle(axes)
    return Case(size, tuple(shape), tuple(axes))
