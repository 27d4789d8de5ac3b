"""Matrix multiplication, in three designs.

simt   fp32 on the CUDA cores.
mma    fp16 and bf16 by cp.async, ldmatrix and mma.sync, for sm_80 and later.
wgmma  fp16 and bf16 by TMA and wgmma, for sm_90a, with the mma kernel as a fallback.

A design has kernels for several block tiles. Its launcher chooses one, and how to split K, by the
cost model. Accesses are declared for one K-slice and one block tile of the result.
"""

from swizgen.arch import HOPPER, VECTOR_BYTES, Arch
from swizgen.description.model import Description
from swizgen.kernels.matmul.simt import plan_simt
from swizgen.kernels.matmul.tensor_cores import MMA_MIN_ARCH, is_tma_128, plan_mma, plan_wgmma
from swizgen.kernels.plan import Family, Plan, gives_layout

_DTYPES = {"simt": ("f32",), "mma": ("f16", "bf16"), "wgmma": ("f16", "bf16")}


def plan(description: Description, design: str | None) -> Plan:
    assert design is not None
    planner = {"simt": plan_simt, "mma": plan_mma, "wgmma": plan_wgmma}[design]
    return planner(FAMILY, description)


def _why_unsupported(design: str, description: Description, arch: Arch) -> str | None:
    if (dtype := description.element.name) not in _DTYPES[design]:
        return f"takes --dtype {' or '.join(_DTYPES[design])}, not {dtype}."
    if design == "mma" and arch.number < MMA_MIN_ARCH:
        return f"needs sm_{MMA_MIN_ARCH} or later, not {arch.name}."
    if design == "wgmma" and not arch.supports("wgmma"):
        return f"is for {HOPPER.name} alone, not {arch.name}."
    if design == "wgmma" and gives_layout(description) and not is_tma_128(description):
        return "takes each tile as one box, so its layout must equal tma:128."
    return None


def _bench_note(plan: Plan, size: tuple[int, ...], target: str) -> str | None:
    m, n, k = size
    if plan.design == "simt":
        numbers = {"m": m, "n": n, "k": k, "a_pitch": k, "b_pitch": n, "a_skew": 0, "b_skew": 0}
        numbers |= {"sms": 132, "clusters": 1, "workspace_bytes": plan.call.max_workspace_bytes}
        for spec, _ in plan.call.select_launches(numbers):
            if spec.cluster_dims:
                return f"On an H100 this size runs {spec.kernel}, which no --layout changes."
    elif target != "triton" and any(plan.dtype.bytes_in(each) % VECTOR_BYTES for each in (n, k)):
        return "TMA cannot take rows of these lengths, so every design runs the mma kernel."
    return None


FAMILY = Family(
    "matmul",
    plan,
    dtypes=("f32", "f16", "bf16"),
    default_dtype="f32",
    standard=(("f32", None), ("f16", None), ("bf16", None)),
    why_unsupported=_why_unsupported,
    bench_note=_bench_note,
)
