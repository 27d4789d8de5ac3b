"""The cost model, by which a launcher chooses a kernel, its grid and its clusters.

It estimates picoseconds from the shape, the alignment and the number of SMs. The main loop is bound
by the busiest SM, by L2 or by DRAM. The prologue, the epilogue and any reduction are added to that.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from swizgen.kernels.call import ceil_div_text as ceil_div
from swizgen.kernels.matmul.timings import KERNEL_TIMES, SHARED_TIMES
from swizgen.kernels.search import Search
from swizgen.layout.dtypes import DType

MAX_WORKSPACE_BYTES = 64 << 20
HEIGHT_STEP, WIDTH_STEP = 16, 64  # of the kernels that adapt their block tiles
REDUCE_DEPTH = 8  # parts that a thread of the `reduce` kernel loads at once
REDUCE_LANES = 4  # that share a vector, where there are more parts than that

_SECTOR_BYTES, _LINE_BYTES = 32, 128
_MAX_GRID_Z = 65535


class Traits(NamedTuple):
    """Traits are what the model knows of a kernel, apart from its times."""

    max_height: int  # of its block tile
    max_width: int
    depth: int  # of its K-slices
    blocks_per_sm: int
    max_cluster: int = 1  # blocks, if a launch can set its clusters
    paired: int = 0  # it is compiled for clusters of two, which share B
    adapts_height: int = 0
    adapts_width: int = 0  # it is persistent, and does not split K
    takes_tma: int = 0


class Split(NamedTuple):
    """A split is a way to share out the work: a cluster's shape, and a use of the workspace."""

    cluster_m: int = 1
    cluster_k: int = 1
    cluster_n: int = 1
    fill: int = 0  # the workspace gets as many parts as give each SM this many blocks


def search_among(dtype: DType, kernels: Mapping[str, Traits], splits: Sequence[Split]) -> Search:
    """Return the search of every kernel with every split."""
    rows = [
        {"kernel": number, **traits._asdict(), **KERNEL_TIMES[name]._asdict()}
        for number, (name, traits) in enumerate(kernels.items(), 1)
    ]
    if not any(each.takes_tma for each in kernels.values()):  # no term would read it
        rows = [{name: row[name] for name in row if name != "takes_tma"} for row in rows]
    results = "kernel", "count_m", "count_n", "height", "cluster_m", "cluster_k", "cluster_n"
    return Search(
        {"kernel": rows, "split": [each._asdict() for each in splits]},
        _grid_terms(kernels.values()) | cost_terms(SHARED_TIMES[dtype.bytes]),
        conditions=("is_allowed", "is_possible"),
        results=(*results, "splits", "parts", "parts_bytes"),
    )


def operand_terms(size: int, times: Mapping[str, object]) -> dict[str, str]:
    """Return the terms that are the same for every candidate. An element has `size` bytes."""

    def weight(x: str) -> str:
        sectors, lines = (f"{x}_pitch % {each // size}" for each in (_SECTOR_BYTES, _LINE_BYTES))
        return f"{sectors} ? {{split_sectors}} : {lines} ? {{split_lines}} : 100"

    terms = {
        "a_weight": f"{weight('a')} // Rows that straddle sectors or lines cost L2 more.",
        "b_weight": weight("b"),
        "vectors": "m * (a_batch_stride ? matrices : 1) + n * (b_batch_stride ? matrices : 1)",
        "footprint": f"(vectors * k + matrices * m * n) * {size}",
        "excess": "max(footprint, {cached_bytes}) - {cached_bytes}",
        "miss_percent": "min(100 * excess / {partly_cached_bytes}, 100)",
        "dram_time": "footprint / max(sms, 1) * miss_percent / 100 * {dram_rate} / 1000 + 1",
    }
    return {name: text.format_map(times) for name, text in terms.items()}


def _grid_terms(kernels: Collection[Traits]) -> dict[str, str]:
    """Return the terms that say whether a candidate can run, and with what grid."""
    allowed = ["min(min(matrices, sms), min(m, n)) > 0", "cluster_size <= max_cluster"]
    if any(each.takes_tma for each in kernels):
        allowed += ["takes_tma == use_tma", "!(fill && adapts_width)"]
        # On an H100 a pair loses up to 3% on a short K, unless rows straddle lines, as most do in
        # the random shapes that the model is fitted to.
        allowed.append("(!paired || k >= 2048 || (a_pitch | b_pitch) % 64)")
    elif any(each.max_cluster > 1 for each in kernels):
        allowed.append("(clusters || cluster_size == 1)")
    return {
        "cluster_size": "cluster_m * cluster_k * cluster_n",
        "is_allowed": " && ".join(allowed),
        "usable": "max(cluster_size > 2 ? sms * 10 / 11 : sms, 1)"
        " // A cluster stays within a GPC, so large ones leave some SMs over.",
        "sharing_b": "cluster_m + paired",
        "slices": ceil_div("k", "depth"),
        "least_m": _round_up(ceil_div("m", "max_height"), "sharing_b"),
        "least_n": _round_up(ceil_div("n", "max_width"), "cluster_n"),
        "least": "matrices * least_m * least_n * cluster_k",
        "parts": "fill ? min(max(fill * usable / least, fill + 1), slices / cluster_k) : 1",
        "splits": "cluster_k * parts",
        "parts_bytes": f"parts > 1 ? parts * matrices * m * {ceil_div('n', 4)} * 16 : 0",
        "is_possible": f"parts_bytes <= min(workspace_bytes, {MAX_WORKSPACE_BYTES})"
        " && (!fill || parts > 1) && cluster_k <= max(slices, 1)"
        f" && (!adapts_height || matrices * least_n <= {_MAX_GRID_Z})",
        "capacity": f"{_round_up('least * parts', 'usable')} / (matrices * splits)"
        " // Block tiles that adapt shrink until they fill the last wave.",
        "most_m": "max(capacity / least_n / sharing_b * sharing_b, least_m)",
        "lowest": _round_up(ceil_div("m", "most_m"), HEIGHT_STEP),
        "count_m": f"adapts_height ? {_round_up(ceil_div('m', 'lowest'), 'sharing_b')} : least_m",
        "count_n": f"adapts_width ? min(capacity / least_m, {ceil_div('n', WIDTH_STEP)}) : least_n",
        "share": ceil_div("m", "count_m"),
        "height": f"adapts_height ? {_round_up('share', HEIGHT_STEP)} : max_height",
    }


def cost_terms(times: Mapping[str, object]) -> dict[str, str]:
    """Return the terms of a candidate's time."""
    terms = {
        "per_sm": ceil_div("matrices * count_m * count_n * splits", "usable"),
        "waves": ceil_div("per_sm", "blocks_per_sm"),
        "steps_across": ceil_div(f"{ceil_div('n', WIDTH_STEP)} * per_sm", "count_n"),
        "width": f"adapts_width ? steps_across * {WIDTH_STEP} / per_sm : max_width",
        "loaded": "(min(height, m) + min(width, n)) * depth",
        "math_time": "slice_time + height * width * math_rate / 1000",
        "load_time": "loaded * load_rate / 1000",
        "copy_time": "is_aligned ? 0 : loaded * unaligned_rate / 1000",
        "step_time": "per_sm * (max(math_time, load_time) + copy_time) + waves * stall_time",
        "crowding": "blocks_per_sm > per_sm ? (cluster_size > 1) * {crowding} : 0"
        " // Clusters may share an SM while others are idle.",
        "sm_time": f"{ceil_div('slices', 'splits')} * step_time * (100 + crowding) / 100 + 1",
        "l2_reads": "m * count_n / cluster_n * a_weight + n * count_m / sharing_b * b_weight",
        "l2_time": "l2_reads / 100 * matrices * k / sms * {l2_rate} / 1000",
        "rereads": "m * (count_n / cluster_n - 1) + n * (count_m / sharing_b - 1)",
        "missed": "rereads * matrices * k / sms * miss_percent / 100",
        "miss_time": "dram_time + missed * {reread_rate} / 1000",
        "memory_time": _overlap("l2_time", "miss_time", "{memory_overlap}"),
        "loop_time": _overlap("sm_time", "memory_time", "{overlap}"),
        "results": "per_sm * min(height, m) * min(width, n)",
        "store_time": "results * (store_rate + (n % 16 != 0) * {split_store_rate}) / 1000",
        "multicast_time": "cluster_m * cluster_n > 1 ? waves * {multicast_time} : 0",
        "cluster_time": "cluster_k > 1 ? waves * ({cluster_time} + cluster_k * {rank_time})"
        " + results * {cluster_rate} / 1000 : 0",
        "lane_parts": f"parts > {REDUCE_DEPTH} ? parts / {REDUCE_LANES} : parts",
        "reduce_time": "parts > 1 ? {reduce_time} + (blocks_per_sm > 1) * {crowded_reduce_time}"
        " + lane_parts * {part_time}"
        " + parts_bytes / sms * {workspace_rate} / 1000 : 0",
        "cost": "start_time + waves * wave_time + loop_time + store_time"
        " + multicast_time + cluster_time + reduce_time",
    }
    return {name: text.format_map(times) for name, text in terms.items()}


def _round_up(value: str, step: int | str) -> str:
    return f"{ceil_div(value, step)} * {step}"


def _overlap(x: str, y: str, percent: str) -> str:
    """Return the time of two things that run at once. They hinder each other most if equal."""
    short, long = f"min({x}, {y})", f"max({x}, {y})"
    return f"{long} + {short} * ({percent} * {short} / {long}) / 100"
