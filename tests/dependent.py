"""These are launches of kernels/memory.cu, each with the index that every thread must compute."""

import numpy as np

THREADS = 128
T = np.arange(THREADS)

_rng = np.random.default_rng(0)
_words, _bytes = _rng.integers(0, 256, 1024, np.int32), _rng.integers(0, 256, 256, np.uint8)
_table, _bins = _rng.integers(0, 4096, 64, np.int16), _bytes[:THREADS]
_x, _y = _rng.random(THREADS, np.float32), (30 * _rng.random(THREADS)).astype(np.float16)


def _sum_locally():
    keys = _words.reshape(THREADS, 8) % 16
    sums = np.array([np.bincount(each, np.arange(8), 16) for each in keys], int)
    return sums[T, keys[:, 0]] + 32 * sums[T, T % 16]


def _spill(rounds):
    state = [T * (2 * k + 1) for k in range(80)]
    for k in [*range(80)] * rounds:
        state[k] = (state[k] * 5 + state[(k + 1) % 80]) % 2**32
    return state[0] >> 3


def _add_atomically():
    cells = T // 32 * 64 + _bins % 64
    sums, counts = np.bincount(cells, T % 32 / 2, 256), np.bincount(cells, minlength=256)
    return (sums.astype(int) + counts * 3 // 2).reshape(4, 64)[:, :32].ravel()


def _bin(scale):
    parts = np.floor(_x / np.float32(0.3)) + np.sqrt(_x * 100)
    bins = (parts + np.rint(_y * _y[0]).astype(np.float32)).astype(int)
    return np.where(_x > 0.5, bins, bins * scale // 7).astype(int)


_vectors = _words[:512].reshape(THREADS, 4)
_received = _words[:192].reshape(3, 64).sum(axis=0)[::-1]

# Each has its arguments, its inputs and its indices.
DEPENDENT = {
    "gathered": ({}, {"first": _words, "second": _bytes}, _bytes[_words[T]].astype(int) * 16),
    "from_constant": ({"shift": 5}, {"table": _table}, _table[(T + 5) % 64]),
    "local_array": ({}, {"keys": _words}, _sum_locally()),
    "spilled": ({"rounds": 3}, {}, _spill(3)),
    "named_barriers": ({"rounds": 3}, {}, np.where(T < 64, 6 * (127 - T), 0)),
    "mbarriers": ({"rounds": 3}, {"in": _words}, np.pad(_received, (0, 64))),
    "clustered": ({}, {}, 2 * T),
    "copied_async": ({}, {"in": _words}, (_vectors[:, 0] + _vectors[:, 3] * (1 - T % 2))[::-1]),
    "counted": ({}, {"bins": _bins}, np.bincount(_bins, T, 256)[T].astype(int) + sum(_bins % 2)),
    "wide_atomics": ({}, {"bins": _bins}, _add_atomically()),
    "binned": ({"scale": 2.5}, {"x": _x, "y": _y}, _bin(2.5)),
}
SINCE_HOPPER = "mbarriers", "clustered"
