"""This lists PTX instructions, and builds one kernel that runs them all on the same operands."""

from itertools import product
from typing import NamedTuple


class Case(NamedTuple):
    """In `text`, `%d` is the result, `%x` and `%y` are scratch words, and `%p` is a predicate.

    The operands `%a`, `%b` and `%c` are of the type `source`.
    """

    text: str
    result: str
    source: str
    since: int = 75


def expand(pattern):
    """Return each spelling of a pattern such as `add .rn|.rz ?.ftz .f32`. `?` is for optional."""
    parts = (each.replace("?", "|").split("|") for each in pattern.split())
    return ["".join(each) for each in product(*parts)]


def cases(pattern, operands, result, source=None, since=75):
    texts = (f"{name} %d, {operands};" for name in expand(pattern))
    return [Case(text, result, source or result, since) for text in texts]


def comparisons(pattern, source, since=75):
    if "x2" in source:
        tail = "%p|%q, %a, %b; selp.b32 %x, 1, 0, %p; selp.b32 %y, 2, 0, %q; add.u32 %d, %x, %y;"
    else:
        tail = "%p, %a, %b; selp.b32 %d, 1, 0, %p;"
    return [Case(f"{name} {tail}", "u32", source, since) for name in expand(pattern)]


def signed(pattern, kind, since=75):
    """Return cases whose operands are -a and |b|, which the compiler folds into the instruction."""
    head = f"neg.{kind} %e, %a; abs.{kind} %f, %b;"
    rest = {name: ", %c" if name.startswith("fma") else "" for name in expand(pattern)}
    return [Case(f"{head} {x}.{kind} %d, %e, %f{rest[x]};", kind, kind, since) for x in rest]


ONE, TWO, THREE = "%a", "%a, %b", "%a, %b, %c"
ROUND, WHOLE = ".rn|.rz|.rm|.rp", ".rni|.rzi|.rmi|.rpi"
TESTS = ".eq|.ne|.lt|.le|.gt|.ge|.equ|.neu|.ltu|.leu|.gtu|.geu|.num|.nan"
INTEGERS = "u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64"


def list_floats():
    yield from cases(f"add|mul {ROUND} ?.ftz ?.sat .f32", TWO, "f32")
    yield from cases(f"fma {ROUND} ?.ftz ?.sat .f32", THREE, "f32")
    for scale in ("0f3E000000", "0f3F000000", "0f40800000"):
        yield Case(f"mul.ftz.f32 %e, %a, {scale}; mul.ftz.f32 %d, %e, %b;", "f32", "f32")
    yield from cases(f"add|mul {ROUND} .f64", TWO, "f64")
    yield from cases(f"fma {ROUND} .f64", THREE, "f64")
    yield from cases("add|mul|min .f64", "%a, 0dC004000000000000", "f64")
    yield from cases("add|mul .f64", "%a, 0d3FB999999999999A", "f64")
    yield from cases("add|max .f32", "%a, 0fFF800000", "f32")
    yield from cases("min|max ?.ftz .f32", TWO, "f32")
    yield from cases("min|max .NaN ?.ftz .f32", TWO, "f32", since=80)
    yield from cases("min|max .f64", TWO, "f64")
    yield from cases("set .lt|.neu ?.ftz .f32|.u32 .f32", TWO, "u32", "f32")
    yield from comparisons("setp .eq|.gtu .ftz.f32", "f32")
    for kind in ("f32", "f64"):
        yield from signed("add.rn|mul.rn|fma.rn|min", kind)
        yield from comparisons(f"setp {TESTS} .{kind}", kind)
        yield from cases(f"cvt {WHOLE} .{kind}.{kind}", ONE, kind)
        yield from cases(f"div .rn|.rz .{kind}", TWO, kind)
        yield from cases(f"rcp|sqrt .rn|.rp .{kind}", ONE, kind)
        yield from cases(f"div.rn.{kind}", "%a, 7.0", kind)
    yield Case("setp.lt.f64 %p, %a, %b; selp.b64 %d, %a, 0x7ffabcde7fc12345, %p;", "u64", "f64")
    yield from cases("div.rn.ftz.f32", TWO, "f32")
    yield from cases("cvt ?.rpi .ftz|.sat .f32.f32", ONE, "f32")


def list_conversions():
    for kind, integer in product(("f16", "f32", "f64"), INTEGERS):
        held = integer.replace("8", "16")
        yield from cases(f"cvt {WHOLE} .{integer}.{kind}", ONE, held, kind)
        yield from cases(f"cvt {ROUND} .{kind}.{integer}", ONE, kind, held)
    yield from cases("cvt .rmi|.rpi .ftz .s32.f32", ONE, "s32", "f32")
    for narrow, wide, since in (
        *(("f16", "f32", 75), ("f16", "f64", 75), ("f32", "f64", 75)),
        *(("bf16", "f32", 90), ("bf16", "f64", 90), ("bf16", "f16", 90)),
    ):
        yield from cases(f"cvt {ROUND} .{narrow}.{wide}", ONE, narrow, wide, since)
        yield from cases(f"cvt.{wide}.{narrow}", ONE, wide, narrow, since)
    yield from cases("cvt.rn.ftz.f32.f64", ONE, "f32", "f64")
    yield from cases("cvt.ftz.f64.f32", ONE, "f64", "f32")
    yield from cases(f"cvt {WHOLE} .f16.f16", ONE, "f16")
    yield from cases("cvt .rni|.rmi .bf16.bf16", ONE, "bf16", since=90)
    yield from cases("cvt .rni|.rzi .s32.bf16", ONE, "s32", "bf16", 90)
    yield from cases("cvt .rn|.rz .bf16.s32", ONE, "bf16", "s32", 90)
    yield from cases("cvt .rn|.rz ?.relu ?.satfinite .f16x2|.bf16x2 .f32", TWO, "u32", "f32", 80)


def list_pairs():
    for kind in ("f16", "f16x2"):
        yield from cases(f"add|mul ?.ftz ?.sat .{kind}", TWO, kind)
        yield from cases(f"fma.rn ?.ftz ?.sat .{kind}", THREE, kind)
        yield from comparisons(f"setp {TESTS} .{kind}", kind)
        yield from cases(f"set .lt|.neu .{kind}.{kind}", TWO, kind)
        yield from signed("add.rn|fma.rn", kind)
    yield from cases("set.le.u32.f16x2", TWO, "u32", "f16x2")
    for kind in ("f16", "f16x2", "bf16", "bf16x2"):
        yield from cases(f"fma.rn.relu.{kind}", THREE, kind, since=80)
        yield from cases(f"min|max ?.NaN .{kind}", TWO, kind, since=80)
    for kind in ("bf16", "bf16x2"):
        yield from cases(f"fma.rn.{kind}", THREE, kind, since=80)
        yield from cases(f"add|mul .{kind}", TWO, kind, since=90)
        yield from comparisons(f"setp .lt|.neu .{kind}", kind, 90)
        yield from cases(f"set.gt.{kind}.{kind}", TWO, kind, since=90)
    for kind, since in (("f16x2", 75), ("bf16x2", 90)):
        for setup in ("mov.b32 %e, 0xc1003555", "mov.b32 {%h, %k}, %b; mov.b32 %e, {%k, %k}"):
            for text in (f"add.{kind} %d, %a, %e", f"fma.rn.{kind} %d, %a, %e, %c"):
                yield Case(f"{setup}; {text};", kind, kind, since)


def list_integers():
    for kind in INTEGERS[2:]:
        yield from cases(f"add|sub|min|max|mul.lo|mul.hi .{kind}", TWO, kind)
        yield from cases(f"add|min .{kind}", "%a, -5", kind)
        yield from cases(f"mad.hi|sad .{kind}", THREE, kind)
        yield from comparisons(f"setp .lt|.ge|.eq .{kind}", kind)
        yield Case(f"cvt.u32.{kind} %x, %b; shr.{kind} %d, %a, %x;", kind, kind)
    yield from cases("abs|neg .s64", ONE, "s64")
    yield from cases("popc.b64|clz.b64|bfind.s64|bfind.shiftamt.u64", ONE, "u32", "u64")
    yield from cases("brev.b32|bfind.s32|bfind.shiftamt.u32|abs.s32", ONE, "u32")
    yield from cases("mul24 .lo|.hi .u32|.s32", TWO, "u32")
    yield from cases("shf .l|.r .wrap|.clamp .b32", THREE, "u32")
    yield from cases("prmt.b32", THREE, "u32")
    yield from cases("bfe .u32|.s32", THREE, "u32")
    yield from cases("bmsk .clamp|.wrap .b32", TWO, "u32")
    yield from cases("szext .clamp|.wrap .u32|.s32", TWO, "u32")
    yield from cases("dp4a|dp2a.lo|dp2a.hi .u32|.s32 .u32|.s32", THREE, "u32")
    yield from cases("cvt.sat .u8|.s8|.u16|.s16|.u32 .s32", ONE, "u32")
    yield from cases("min|max .u16x2|.s16x2", TWO, "u32", since=90)
    yield from cases("min|max .relu .s32|.s16x2", TWO, "u32", since=90)
    for kind, last in (("u32", "min"), ("s32", "max"), ("s32", "min.relu")):
        for first in ("add", last[:3]):
            text = f"{first}.{kind} %e, %a, %b; {last}.{kind} %d, %e, %c;"
            yield Case(text, "u32", "u32", 90)


def list_approximations():
    yield from cases("rcp|rsqrt|sqrt|ex2|lg2|sin|cos .approx ?.ftz .f32", ONE, "f32")
    yield from cases("tanh.approx.f32", ONE, "f32")
    yield from cases("ex2|tanh .approx.f16", ONE, "f16")
    yield from cases("ex2.approx.ftz|tanh.approx .bf16", ONE, "bf16", since=90)
    yield from cases("rcp|rsqrt .approx.ftz.f64", ONE, "f64")


def count_bits(kind):
    return 32 if "x2" in kind else int(kind.lstrip("bfsu"))


EXACT = [*list_floats(), *list_conversions(), *list_pairs(), *list_integers()]
APPROXIMATE = list(list_approximations())
THREADS = 1024


def write_function(case, slot):
    """Return PTX that runs one case on `%in0` to `%in2`, and stores its result in `slot`."""
    bits, result_bits = count_bits(case.source), count_bits(case.result)
    operands = "".join(f"mov.b{bits} %{x}, %in{bits}_{k};" for k, x in enumerate("abc"))
    return f"""{{
        .reg .b{bits} %a, %b, %c, %e, %f; .reg .b{result_bits} %d; .reg .b16 %h, %k;
        .reg .b32 %x, %y; .reg .pred %p, %q;
        {operands} {case.text}
        st.global.b{result_bits} [%out + {8 * THREADS * slot}], %d;
    }}"""


def write_kernel(listed):
    """Thread t has operand k of each width at `operands[width][k][t]`, in slots of 8 bytes."""
    loads = "".join(
        f".reg .b{bits} %in{bits}_{k}; ld.global.b{bits} %in{bits}_{k}, [%in + {8 * THREADS * at}];"
        for at, (bits, k) in enumerate(product((16, 32, 64), range(3)))
    )
    functions = "\n".join(write_function(case, slot) for slot, case in enumerate(listed))
    return f""".version 8.8
    .target TARGET
    .address_size 64
    .visible .entry cases(.param .u64 operands, .param .u64 results) {{
        .reg .b64 %in, %out; .reg .b32 %t;
        ld.param.u64 %in, [operands]; ld.param.u64 %out, [results]; mov.u32 %t, %tid.x;
        mad.wide.u32 %in, %t, 8, %in; mad.wide.u32 %out, %t, 8, %out;
        {loads}
        {functions}
    }}"""
