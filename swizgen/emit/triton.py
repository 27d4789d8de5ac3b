"""The Triton target: a Gluon layout, and the offset printed from the typed IR as Python."""

from swizgen.arch import Arch
from swizgen.emit.build import Build
from swizgen.emit.ir import INT, Node, Value, lower, walk_nodes
from swizgen.emit.sources import Files, render_stamped

_CALLS = {"min": "tl.minimum", "max": "tl.maximum", "?:": "tl.where"}
_ASSEMBLY = {"__brev": ("brev", "uint32"), "__popc": ("popc", INT)}  # Triton has neither
_MAX_OPERAND = 60  # characters in an operand, before it gets a line of its own

_GLUON_TYPES = {"f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16"}
_GLUON_TYPES |= {"f8e4m3": "float8e4nv", "f8e5m2": "float8e5"}


def render_triton_files(built: Build, _: Arch) -> Files:
    template = f"triton/{built.plan.family.name if built.plan else 'layout'}.py"
    return render_stamped(
        built, {f"{built.name}_triton.py": template}, "triton", None, **_gluon_context(built)
    )


def _gluon_context(built: Build) -> dict[str, object]:
    layout, gluon, dtype = built.layout, built.proof.gluon, built.layout.tile.dtype
    assert gluon is not None
    (*_, down, across), (*_, rows, cols) = gluon.grid(layout.tile), gluon.subtile
    modes = [("stage", layout.stages), (f"col // {cols}", across), (f"row // {rows}", down)]
    strides = [across * down, down, 1]
    count = layout.stages * across * down
    integer = f"{'int' if dtype.name[0] == 'i' else 'uint'}{dtype.bits}"
    return {
        "gluon": gluon,
        "statements": to_triton(lower(layout)),
        "gluon_type": _GLUON_TYPES.get(dtype.name, integer),
        "shape": [count, *gluon.subtile] if count > 1 else [*gluon.subtile],
        "index": " + ".join(
            f"{mode} * {stride}" if stride > 1 else mode
            for (mode, extent), stride in zip(modes, strides, strict=True)
            if extent > 1
        ),
    }


def why_not_gluon(built: Build) -> str | None:
    layout, gluon = built.layout, built.proof.gluon
    if gluon is None:
        return built.proof.inexpressible["gluon"]
    if built.plan and gluon.subtile != layout.tile.shape:
        return "The kernel takes its tile whole, so its sides must be powers of two."
    size = layout.tile.dtype.bytes_in(gluon.to_layout(layout.tile).slots)
    if layout.stages > 1 and size != layout.stage_bytes:
        return f"Its stages are {layout.stage_bytes:,} bytes apart, and Gluon's would be {size:,}."
    return None


def to_triton(result: Value) -> list[str]:
    """Return the body of a function of the coordinates.

    >>> index = Node("+", INT, (Node("*", INT, ("row", 96)), "col"), name="i")
    >>> to_triton(Node("^", INT, (index, Node("&", INT, (Node(">>", INT, (index, 3)), 24)))))
    ['i = row * 96 + col', 'return i ^ ((i >> 3) & 0x18)']
    """
    if isinstance(result, int):
        return [f"return row * 0 + col * 0 + {result}"]
    ordered, lines = list(walk_nodes(result)), list[str]()
    operands = [operand for node in ordered for operand in node.operands]
    texts: dict[Value, str] = {}
    for node in ordered:
        text = _print_node(node, texts)
        if node != result and (operands.count(node) > 1 or len(text) > _MAX_OPERAND):
            name = node.name if node.name and node.name not in texts.values() else f"t{len(lines)}"
            lines.append(f"{name} = {text}")
            text = name
        texts[node] = text
    return [*lines, f"return {texts.get(result, result)}"]


def _print_node(node: Node, texts: dict[Value, str]) -> str:
    def operand(position: int, bare: bool = False) -> str:
        value = node.operands[position]
        if isinstance(value, int):
            text = f"{value:#x}" if node.op in "&|^" and value > 0 else str(value)
            return text if node.type == INT else f"tl.full((), {text}, tl.{node.type})"
        text = texts.get(value, str(value))
        if bare or not isinstance(value, Node) or text.isidentifier() or _is_call(value):
            return text
        chained = position == 0 and (value.op == node.op in "+^|&" or value.op + node.op == "+-")
        return text if chained or (value.op == "*" and node.op in "+-") else f"({text})"

    if node.op == "cast":
        return f"tl.cast({operand(0, bare=True)}, tl.{node.type})"
    if node.op in _ASSEMBLY:
        instruction, kind = _ASSEMBLY[node.op]
        arguments = f'"{instruction}.b32 $0, $1;", "=r,r", [{operand(0, bare=True)}], tl.{kind}'
        return f"tl.inline_asm_elementwise({arguments}, True, 1)"
    if node.op in _CALLS:
        arguments = ", ".join(operand(k, bare=True) for k in range(len(node.operands)))
        return f"{_CALLS[node.op]}({arguments})"
    # On tensors, Triton's // and % truncate as C's do.
    return f"{operand(0)} {node.op.replace('/', '//')} {operand(1)}"


def _is_call(node: Node) -> bool:
    return node.op in ("cast", *_CALLS, *_ASSEMBLY)
