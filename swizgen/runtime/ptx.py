"""A kernel's PTX, marked with the oldest version that takes it, so that older drivers load it."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from swizgen.arch import Arch
from swizgen.errors import SwizgenError, UnavailableError, missing_extra_error
from swizgen.runtime.nvrtc import compile_ptx

_FILLS_WITH_ZEROS = "7.5"  # the first in which cp.async takes a predicate for that


def portable_ptx(source: str, headers: Mapping[str, str], arch: Arch) -> str:
    """NVRTC writes its own version, which a driver even slightly older refuses.

    The version is lowered only if the assembler is at hand, and finds nothing newer in the code.
    """
    ptx = compile_ptx(source, headers, arch.name)
    for version in sorted({arch.ptx_version, max(arch.ptx_version, _FILLS_WITH_ZEROS)}):
        lowered = re.sub(r"(?m)^\.version .*", f".version {version}", ptx, count=1)
        with suppress(SwizgenError):
            assemble([lowered], arch.name)
            return lowered
    return ptx


def is_lowered(version: str, arch: Arch) -> bool:
    return version in (arch.ptx_version, _FILLS_WITH_ZEROS)


def version_of(ptx: str) -> str:
    return str(re.findall(r"(?m)^\.version (\S+)", ptx)[0])


def assemble(modules: list[str], arch: str, options: Sequence[str] = ()) -> bytes:
    """Modules of PTX, linked into a cubin by nvJitLink. It needs no GPU."""
    try:
        from cuda.bindings import nvjitlink

        linker = nvjitlink.create(1 + len(options), [f"-arch={arch}", *options])
    except (ImportError, RuntimeError):
        raise missing_extra_error("nvJitLink", "nvrtc") from None
    except nvjitlink.nvJitLinkError:
        raise UnavailableError(f"this nvJitLink does not know {arch}.") from None
    try:
        for text in map(str.encode, modules):
            nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text, len(text), "ptx")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        return bytes(cubin)
    except nvjitlink.nvJitLinkError:
        log = bytearray(nvjitlink.get_error_log_size(linker))
        nvjitlink.get_error_log(linker, log)
        reason = log.decode(errors="replace").strip("\0\n")
        raise SwizgenError(f"the PTX does not assemble for {arch}:\n{reason}") from None
    finally:
        nvjitlink.destroy(linker)
