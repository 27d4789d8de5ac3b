"""From the chunk formula to the emitted expression, and the formula's own properties."""

from swizgen.arithmetic import ceil_log2
from swizgen.expr.c_syntax import to_c
from swizgen.expr.parse import parse
from swizgen.expr.tree import Expr, Named, Var, walk
from swizgen.layout.formula import STEPS, ChunkFormula
from swizgen.layout.layout import COL, MAX_BYTES, ROW, Layout
from swizgen.layout.swizzle import shifted_terms, xor_of
from swizgen.proof.bits import Bits, Space, image, matrix, show
from swizgen.proof.form import bits_of, form_of
from swizgen.proof.steps import Step
from swizgen.proof.symbolic import keeps_low_bits, tile_space

X, Y, R = Var("x"), Var("y"), Var("r")


def derive(layout: Layout, formula: ChunkFormula) -> list[Step]:
    """Steps that hold for every row an offset can reach, then one that ties them to `layout`."""
    space = Space({"y": MAX_BYTES // formula.nx, "x": formula.nx})
    x_swz = bits_of(formula.x_swz(Y, X), space)
    return [
        _reduction(formula, space, x_swz),
        _permutes_chunks(formula, space, x_swz),
        _needs_power_of_two(formula),
        _spreads_columns(formula, space, x_swz),
        _is_emitted(layout, formula),
    ]


def _reduction(formula: ChunkFormula, space: Space, x_swz: Bits) -> Step:
    named = {node.name: node for node in walk(formula.x_swz(Y, X)) if isinstance(node, Named)}
    lines = [f"{name} = {STEPS[name]} = {show(bits_of(named[name], space))}" for name in STEPS]
    minimal = xor_of(
        term
        for word in (X, Y)
        for term in shifted_terms(word, [image(x_swz, bit) for bit in space.bits(word.name)])
    )
    return Step(
        f"The chunk formula reduces to x_swz = {to_c(minimal)}.",
        bits_of(minimal, space) == x_swz,
        (
            f"With NX = {formula.nx}, V = {formula.v} and C = {formula.c}, lowest bit first:",
            *lines,
            "Bits that move the same distance share one shift and one mask.",
        ),
    )


def _permutes_chunks(formula: ChunkFormula, space: Space, x_swz: Bits) -> Step:
    x, low = space.bits("x"), ceil_log2(formula.v)
    on_x = matrix(x_swz, x)
    return Step(
        "Property 1: within a row, the formula is one-to-one and moves chunks whole.",
        on_x.to_list() == matrix(x, x).to_list() and keeps_low_bits(x_swz, x[:low], low),
        (
            f"Its matrix on the bits of x is the identity, of rank {on_x.rank()}, "
            "so applying it twice gives x back.",
            f"No bit of y reaches the lowest {low}, which number the elements of a chunk.",
        ),
    )


def _needs_power_of_two(formula: ChunkFormula) -> Step:
    # The one fact about bits that the argument needs, for every P and every r below it.
    space = Space({"r": MAX_BYTES // 2})
    xor_is_sum = all(
        bits_of(parse(f"{p} ^ r % {p}", {"r": R}), space)
        == bits_of(parse(f"{p} + r % {p}", {"r": R}), space)
        for p in (1 << k for k in range(1, ceil_log2(MAX_BYTES)))
    )
    other = ChunkFormula(formula.v, 3 * max(formula.c // 2, 1))
    row, xs = other.colliding()
    return Step(
        "Property 2: that needs NX to be a power of two.",
        xor_is_sum and len(set(other.x_swz_at(row, xs))) == 1,
        (
            "Otherwise C = P + r, with P a power of two and 0 < r < P.",
            "In row P, chunk P goes to P ^ P = 0, and chunk r to (P ^ r) % C = (P + r) % C = 0.",
            f"With NX = {other.nx}, for one: {other.collision()}.",
        ),
    )


def _spreads_columns(formula: ChunkFormula, space: Space, x_swz: Bits) -> Step:
    y, low = space.bits("y"), ceil_log2(formula.c)
    rank = matrix(x_swz, y[:low]).rank()
    most = min(32, formula.c)
    return Step(
        f"Property 3: for any x, any 32 consecutive rows give {most} different x_swz.",
        rank == low and not any(image(x_swz, bit) for bit in y[low:]),
        (
            f"Only y % {formula.c} matters, and the matrix on its {low} bits has rank {rank}.",
            f"So rows differ in x_swz just when they differ mod {formula.c}: {most} of any 32 do.",
            f"No layout does better: there are 32 rows, and {formula.c} places for a chunk.",
        ),
    )


def _is_emitted(layout: Layout, formula: ChunkFormula) -> Step:
    tile = layout.tile
    scope: dict[str, Expr | int] = {"row": ROW, "col": COL, "NX": formula.nx}
    placement = f"row * {tile.cols} + col"
    if tile.cols > formula.nx:
        placement = f"col / NX * {tile.rows * formula.nx} + row * NX + col % NX"
    scope["i"] = parse(placement, scope)
    scope["x_swz"] = formula.x_swz(parse("i / NX", scope), parse("i % NX", scope))
    written = parse("i / NX * NX + x_swz", scope)
    return Step(
        "The emitted expression is that formula.",
        form_of(written, tile_space(layout)) == form_of(layout.tree, tile_space(layout)),
        (
            f"Take i = {placement}, y = i / NX and x = i % NX.",
            "Then y * NX + x_swz and the emitted expression agree in every bit.",
        ),
    )
