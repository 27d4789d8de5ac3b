"""The cost model's constants, which `python -m benchmarks.fit` rewrites.

A time is in picoseconds, a rate in femtoseconds an element or a byte on one SM, and the rest are
percentages.
"""

from typing import NamedTuple


class KernelTimes(NamedTuple):
    start_time: int  # of a launch
    wave_time: int  # of a block's prologue and epilogue
    slice_time: int  # for which a K-slice keeps the SM busy, whatever its size
    stall_time: int  # for which it waits, while the SM's other blocks may run
    math_rate: int  # for each result, in each K-slice
    load_rate: int  # for each element of a K-slice
    store_rate: int  # for each result
    unaligned_rate: int  # for each element that is loaded, if they cannot move as vectors


KERNEL_TIMES = {
    "mma_128x128": KernelTimes(316000, 2680000, 29000, 3300000, 19500, 8000, 58100, 10500),
    "multiply": KernelTimes(21200, 2710000, 15400, 1070000, 4870, 14000, 52100, 47500),
    "simt_16x128": KernelTimes(707000, 2100000, 20200, 552000, 112000, 14000, 34800, 46700),
    "simt_16x32": KernelTimes(640000, 1290000, 20400, 198000, 340000, 14000, 465000, 34300),
    "simt_32x128": KernelTimes(858000, 2410000, 19800, 1300000, 72700, 14000, 39900, 49100),
    "simt_32x32": KernelTimes(594000, 1240000, 20000, 406000, 302000, 14000, 192000, 32600),
    "simt_128x32": KernelTimes(1910000, 1630000, 19700, 1280000, 86200, 14000, 35200, 46800),
    "simt_4x128": KernelTimes(482000, 483000, 21900, 291000, 220000, 14000, 804000, 49500),
    "simt_4x32": KernelTimes(692000, 732000, 21100, 201000, 338000, 14000, 2830000, 31700),
    "simt_64x128": KernelTimes(3310000, 1490000, 20000, 745000, 153000, 14000, 9730, 34800),
    "simt_64x64": KernelTimes(1210000, 1240000, 20000, 658000, 140000, 14000, 60400, 38300),
    "simt_8x128": KernelTimes(793000, 1120000, 20500, 295000, 179000, 14000, 206000, 80500),
    "simt_8x32": KernelTimes(819000, 880000, 20900, 195000, 355000, 14000, 1240000, 35500),
    "wgmma_128x256": KernelTimes(1940000, 893000, 250000, 250000, 3790, 8000, 20400, 1),
    "wgmma_128x256_paired": KernelTimes(2680000, 609000, 86600, 86600, 11400, 8000, 16500, 1),
    "wgmma_64x256": KernelTimes(1490000, 534000, 23500, 23500, 54500, 8000, 7580, 1),
    "wgmma_swapped_128x128": KernelTimes(451000, 1340000, 11700, 20200, 28100, 21900, 21400, 1),
    "wgmma_swapped_32x128": KernelTimes(212000, 725000, 27000, 72000, 20000, 25100, 64100, 1),
    "wgmma_swapped_32x256": KernelTimes(38300, 530000, 516000, 12800, 1690, 18400, 121000, 1),
    "wgmma_swapped_128x64": KernelTimes(381000, 1130000, 140000, 14400, 6000, 8000, 91200, 1),
    "wgmma_swapped_192x192": KernelTimes(496000, 1990000, 920, 57900, 17300, 17800, 55700, 1),
    "wgmma_swapped_256x128": KernelTimes(320000, 1810000, 778, 143000, 12600, 11400, 71600, 1),
    "wgmma_swapped_96x320": KernelTimes(252000, 2560000, 209000, 152000, 7300, 14100, 56900, 1),
}

# What the kernels share, by the size of their elements.
SHARED_TIMES = {
    2: {
        "crowding": 1,
        "reread_rate": 205,
        "crowded_reduce_time": 51600,
        "l2_rate": 27800,
        "dram_rate": 38900,
        "split_sectors": 157,
        "split_lines": 130,
        "memory_overlap": 34,
        "overlap": 25,
        "split_store_rate": 17700,
        "multicast_time": 335000,
        "cluster_time": 975000,
        "rank_time": 87900,
        "cluster_rate": 77200,
        "reduce_time": 2510000,
        "part_time": 214000,
        "workspace_rate": 91600,
        "cached_bytes": 1370000,
        "partly_cached_bytes": 51300000,
    },
    4: {
        "crowding": 0,
        "reread_rate": 992,
        "crowded_reduce_time": 607000,
        "l2_rate": 17000,
        "dram_rate": 37800,
        "split_sectors": 252,
        "split_lines": 192,
        "memory_overlap": 17,
        "overlap": 29,
        "split_store_rate": 2430,
        "multicast_time": 150000,
        "cluster_time": 848000,
        "rank_time": 10300,
        "cluster_rate": 27500,
        "reduce_time": 1580000,
        "part_time": 271000,
        "workspace_rate": 41700,
        "cached_bytes": 31800000,
        "partly_cached_bytes": 13400000,
    },
}
