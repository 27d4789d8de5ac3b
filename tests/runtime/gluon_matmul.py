"""A program for compute-sanitizer, which runs the Gluon matmul on small integers."""

from itertools import product

import swizgen
from swizgen.validation.launchers import import_triton

# K wraps the pipeline in the second, and in the third a block takes more than one block tile.
SHAPES = [(8, 8, 8), (136, 264, 456), (8, 34056, 72)]


def emitted_source():
    [text] = swizgen.emit(kernel="matmul", dtype="bf16", target="triton").sources.values()
    return text


def main():
    import torch

    def integers(*shape):
        return torch.randint(-4, 5, shape).bfloat16()

    exact = 0
    with import_triton("gemm", emitted_source()) as module:
        for (m, n, k), by_columns in product(SHAPES, (False, True)):
            a = integers(k, m).T if by_columns else integers(m, k)
            b = integers(n, k).T if by_columns else integers(k, n)
            bias, out = integers(n), torch.full((m, n), torch.nan, dtype=torch.bfloat16).cuda()
            module.matmul(a.cuda(), b.cuda(), out, bias=bias.cuda(), relu=True)
            exact += torch.equal(out.cpu(), (a.float() @ b.float() + bias).relu().bfloat16())
    print(exact, "are exact")


if __name__ == "__main__":
    main()
