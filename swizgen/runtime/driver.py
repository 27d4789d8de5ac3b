"""Load and launch kernels through the CUDA driver, for CuPy and PyTorch alike.

Emitted launchers carry a copy of these definitions, so they use only the standard library.
"""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from struct import Struct, pack
from threading import Lock
from typing import Any, NamedTuple

from swizgen.errors import SwizgenError, UnavailableError
from swizgen.kernels.call import Launch


@cache
def load_driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


class CudaError(SwizgenError):
    """A function of the driver failed."""


def check_status(status: int) -> None:
    if status:
        name = ctypes.c_char_p()
        load_driver().cuGetErrorName(status, ctypes.byref(name))
        message = f"CUDA failed with {(name.value or b'an unknown error').decode()}."
        if status in (200, 209, 222):  # INVALID_IMAGE, NO_BINARY_FOR_GPU, UNSUPPORTED_PTX_VERSION
            load_driver().cuDriverGetVersion(ctypes.byref(version := ctypes.c_int()))
            major, minor = version.value // 1000, version.value % 1000 // 10
            raise UnavailableError(
                f"{message}\nThis driver is for CUDA {major}.{minor}. It loads no later PTX, and "
                f"no cubin from an NVRTC after {major}. Update it, or uninstall any later NVRTC."
            )
        raise CudaError(message)


def query(kind: Any, function: Any, *arguments: object) -> Any:
    """Return what a function of the driver writes through its first parameter."""
    result = kind()
    check_status(function(ctypes.byref(result), *arguments))
    return result


class Context:
    """Both libraries allocate in a device's primary context, which this retains."""

    def __init__(self, ordinal: int) -> None:
        self.driver = driver = load_driver()
        check_status(driver.cuInit(0))
        device = query(ctypes.c_int, driver.cuDeviceGet, ordinal)
        major, minor, self.sms, self.shared_bytes = (
            query(ctypes.c_int, driver.cuDeviceGetAttribute, attribute, device).value
            for attribute in (75, 76, 16, 97)  # these four, as CUdevice_attribute numbers them
        )
        self.arch, self.has_clusters = f"sm_{major}{minor}", major >= 9
        self.handle = query(ctypes.c_void_p, driver.cuDevicePrimaryCtxRetain, device)
        self.modules: dict[bytes, ctypes.c_void_p] = {}

    def __enter__(self) -> ctypes.CDLL:
        """Make this context current. Another may be current, or in a new thread none."""
        check_status(self.driver.cuCtxPushCurrent_v2(self.handle))
        return self.driver

    def __exit__(self, *_: object) -> None:
        query(ctypes.c_void_p, self.driver.cuCtxPopCurrent_v2)

    def load(self, image: bytes, entry: str) -> "Function":
        """Load `entry` from a cubin or PTX, and allow it all the shared memory that there is."""
        with self as driver:
            if image not in self.modules:
                self.modules[image] = query(ctypes.c_void_p, driver.cuModuleLoadData, image)
            module = self.modules[image]
            handle = query(ctypes.c_void_p, driver.cuModuleGetFunction, module, entry.encode())
            static, target = (
                query(ctypes.c_int, driver.cuFuncGetAttribute, attribute, handle).value
                for attribute in (1, 5)  # CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES and _PTX_VERSION
            )
            most = self.shared_bytes - static
            # 8 is CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES.
            check_status(driver.cuFuncSetAttribute(handle, 8, most))
        return Function(self, handle, target)


context_of = cache(Context)


class Function(NamedTuple):
    context: Context
    handle: ctypes.c_void_p
    target: int  # the architecture that its source was compiled for, such as 90


class LaunchConfig(ctypes.Structure):
    """This struct mirrors the driver's CUlaunchConfig."""

    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


class BoundKernel:
    """A bound kernel needs only a stream and its first few arguments. It is thread-safe.

    A call packs its values over those arguments, in the `struct` format `varying`. The kernel may
    have one more parameter: the bytes of `last`, or the launch's last argument or tensor maps.
    """

    def __init__(
        self, function: Function, launch: Launch, varying: str = "", last: bytes = b""
    ) -> None:
        context, handle, target = function
        self.context, self.workspace_bytes = context, launch.workspace_bytes
        if launch.grid[0] >= 2**31 or max(launch.grid[1:], default=0) >= 2**16:
            raise ValueError(f"this needs a grid of {launch.grid}, more than one launch can have.")
        if launch.shared_bytes > context.shared_bytes:
            limit = f"this GPU allows {context.shared_bytes}"
            raise CudaError(f"the kernel needs {launch.shared_bytes} shared bytes; {limit}.")
        self.encoders = [(x[0], _matrix_encoder(context, *x[1:])) for x in launch.tensor_maps]
        if launch.last_argument is not None:
            last = pack("q", launch.last_argument)

        # The driver takes a list of the parameters' addresses, and copies them as it launches.
        self.values = (ctypes.c_uint64 * len(launch.arguments))(*launch.arguments)
        self.last = ctypes.create_string_buffer(last or bytes(128 * len(self.encoders)))
        starts = range(0, 1 if launch.as_struct else ctypes.sizeof(self.values), 8)
        addresses = [ctypes.addressof(self.values) + start for start in starts]
        self.addresses = (ctypes.c_void_p * (len(starts) + 1))(
            *addresses, ctypes.addressof(self.last)
        )
        self.pack, self.lock = partial(Struct(varying).pack_into, self.values, 0), Lock()

        attributes = []  # each is a CUlaunchAttribute
        if launch.pdl and target >= 90:  # code for an older target does not wait
            attributes.append(pack("QI60x", 6, 1))  # PROGRAMMATIC_STREAM_SERIALIZATION
        if max(launch.cluster_dims, default=1) > 1:
            attributes.append(pack("Q3I52x", 4, *launch.cluster_dims))  # CLUSTER_DIMENSION
        self.attributes = ctypes.create_string_buffer(b"".join(attributes), 256)
        sizes = (*launch.grid, 1, 1)[:3], (launch.threads, 1, 1), launch.shared_bytes
        self.config = LaunchConfig(*sizes, None, ctypes.addressof(self.attributes), len(attributes))
        self.current, self.handle = ctypes.c_void_p(), context.handle.value
        self.get_current = partial(context.driver.cuCtxGetCurrent, ctypes.byref(self.current))
        parameters = ctypes.byref(self.config), handle, self.addresses, None
        self.launch = partial(context.driver.cuLaunchKernelEx, *parameters)

    def __call__(self, stream: int, *values: Any, workspace: int = 0) -> None:
        with self.lock:  # until the driver has copied the parameters
            self.pack(*values)
            if workspace:
                self.values[-2] = workspace
            if self.encoders:
                self.last.raw = b"".join([encode(values[place]) for place, encode in self.encoders])
            self.config.stream = stream
            self.get_current()
            if self.current.value == self.handle:
                status = self.launch()
            else:
                with self.context:
                    status = self.launch()
        if status:
            check_status(status)


def _matrix_encoder(context: Context, *sizes: int) -> Callable[[int], bytes]:
    """Return an encoder for one of a Launch's tensor maps, whose elements are of 16 bits."""
    *extents, stride, pitch, box_rows, box_cols = sizes
    encoding = 1, (16, 32, 64).index(box_cols) + 1, box_cols, box_rows, 1
    return tensor_map_encoder(context, encoding, *extents, 2 * stride, 2 * pitch)


def tensor_map_encoder(
    context: Context, encoding: Sequence[int], *sizes: int
) -> Callable[[int], bytes]:
    """Return a function from the address of an array to its tensor map.

    `encoding` has the CUtensorMapDataType, the CUtensorMapSwizzle, and the box from its inner side.
    `sizes` are the array's extents and then its pitches in bytes, both from the outermost.
    """
    data_type, swizzle, *box = encoding
    rank = len(box)
    shape = [(ctypes.c_uint64 * rank)(*each[::-1]) for each in (sizes[:rank], sizes[rank:])]
    sides = [(ctypes.c_uint32 * rank)(*each) for each in (box, [1] * rank)]
    rest = *shape, *sides, 0, swizzle, 2, 0  # 2 is CU_TENSOR_MAP_L2_PROMOTION_L2_128B

    @lru_cache(128)  # a model has an address for each layer
    def encode(address: int) -> bytes:
        buffer = ctypes.create_string_buffer(256)
        aligned = ctypes.c_void_p(ctypes.addressof(buffer) + -ctypes.addressof(buffer) % 128)
        with context as driver:
            matrix = ctypes.c_void_p(address)
            check_status(driver.cuTensorMapEncodeTiled(aligned, data_type, rank, matrix, *rest))
        return ctypes.string_at(aligned, 128)

    return encode
