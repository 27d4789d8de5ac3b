"""The proof's steps from the chunk formula to the emitted expression, and its properties."""

from swizgen.arithmetic import ceil_log2
from swizgen.expr.parse import parse
from swizgen.expr.printers import to_c
from swizgen.expr.tree import Expr, Named, Var, fold, walk
from swizgen.layout.formula import STEPS, ChunkFormula
from swizgen.layout.gf2 import IDENTITY, shifted_terms
from swizgen.layout.layout import Layout
from swizgen.layout.linear_form import Affine, Extents, find_affine, find_linear_form
from swizgen.layout.tile import MAX_BYTES
from swizgen.proof.claims import Step
from swizgen.proof.symbolic import Algebra

X, Y, R = Var("x"), Var("y"), Var("r")


def derive_formula(layout: Layout, formula: ChunkFormula, algebra: Algebra) -> list[Step]:
    """Return steps that hold for any number of rows, and one that ties them to `layout`."""
    extents = {"y": MAX_BYTES // formula.nx, "x": formula.nx}
    x_swz = find_affine(formula.x_swz(Y, X), extents)
    return [
        _reduction(formula, extents, x_swz),
        _permutes_chunks(formula, x_swz, algebra),
        _needs_power_of_two(formula),
        _spreads_columns(formula, x_swz.bases({"y": extents["y"]}), algebra),
        _is_emitted(layout, formula),
    ]


def _rank(bases: list[int], algebra: Algebra) -> int:
    return len(bases) - len(algebra.nullspace(bases))


def _reduction(formula: ChunkFormula, extents: Extents, x_swz: Affine) -> Step:
    named = {node.name: node for node in walk(formula.x_swz(Y, X)) if isinstance(node, Named)}
    lines = [f"{name} = {STEPS[name]} = {find_affine(named[name], extents)}" for name in STEPS]
    x_bases, y_bases = (x_swz.bases({name: extents[name]}) for name in "xy")
    minimal = fold("^", [*shifted_terms(X, x_bases), *shifted_terms(Y, y_bases)])
    return Step(
        f"The chunk formula reduces to x_swz = {to_c(minimal)}.",
        find_affine(minimal, extents) == x_swz,
        (
            f"With NX = {formula.nx}, V = {formula.v} and C = {formula.c}, lowest bit first:",
            *lines,
            "Bits that move the same distance share one shift and one mask.",
        ),
    )


def _permutes_chunks(formula: ChunkFormula, x_swz: Affine, algebra: Algebra) -> Step:
    on_x, low = x_swz.bases({"x": formula.nx}), ceil_log2(formula.v)
    return Step(
        "Property 1: within a row, the formula is one-to-one and moves chunks whole.",
        tuple(on_x) == IDENTITY.bases[: len(on_x)] and x_swz.keeps_low_bits("x", formula.nx, low),
        (
            f"Its matrix on the bits of x is the identity, of rank {_rank(on_x, algebra)}, "
            "so applying it twice gives x back.",
            f"No bit of y reaches the lowest {low}, which number the elements of a chunk.",
        ),
    )


def _needs_power_of_two(formula: ChunkFormula) -> Step:
    # The one fact about bits that the argument needs, for every P and every r below it.
    extents = {"r": MAX_BYTES // 2}
    xor_is_sum = all(
        find_affine(parse(f"{p} ^ r % {p}", {"r": R}), extents)
        == find_affine(parse(f"{p} + r % {p}", {"r": R}), extents)
        for p in (1 << k for k in range(1, ceil_log2(MAX_BYTES)))
    )
    other = ChunkFormula(formula.v, 3 * max(formula.c // 2, 1))
    row, xs = other.find_collision()
    return Step(
        "Property 2: that needs NX to be a power of two.",
        xor_is_sum and len(set(other.x_swz_at(row, xs))) == 1,
        (
            "Otherwise C = P + r, with P a power of two and 0 < r < P.",
            "In row P, chunk P goes to P ^ P = 0, and chunk r to (P ^ r) % C = (P + r) % C = 0.",
            f"For example, with NX = {other.nx}: {other.describe_collision()}.",
        ),
    )


def _spreads_columns(formula: ChunkFormula, on_y: list[int], algebra: Algebra) -> Step:
    low = ceil_log2(formula.c)
    rank = _rank(on_y[:low], algebra)
    most = min(32, formula.c)
    return Step(
        f"Property 3: for any x, any 32 consecutive rows give {most} different x_swz.",
        rank == low and not any(on_y[low:]),
        (
            f"Only y % {formula.c} matters, and the matrix on its {low} bits has rank {rank}.",
            f"So rows differ in x_swz just when they differ mod {formula.c}: {most} of any 32 do.",
            f"No layout does better: there are 32 rows, and {formula.c} places for a chunk.",
        ),
    )


def _is_emitted(layout: Layout, formula: ChunkFormula) -> Step:
    tile = layout.tile
    scope: dict[str, Expr | int] = {"row": tile.flat_row(), "col": Var("col"), "NX": formula.nx}
    placement = f"row * {tile.cols} + col"
    if tile.cols > formula.nx:
        placement = f"col / NX * {tile.rows * formula.nx} + row * NX + col % NX"
    scope["i"] = parse(placement, scope)
    scope["x_swz"] = formula.x_swz(parse("i / NX", scope), parse("i % NX", scope))
    written = parse("i / NX * NX + x_swz", scope)
    return Step(
        "The emitted expression is that formula.",
        find_linear_form(written, tile.extents) == layout.linear_form(),
        (
            f"Take i = {placement}, y = i / NX and x = i % NX.",
            "Then y * NX + x_swz and the emitted expression agree in every bit.",
        ),
    )
