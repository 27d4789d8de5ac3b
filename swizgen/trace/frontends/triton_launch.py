"""This module compiles a Triton or Gluon function as a launch would, with no GPU.

Triton's own launch binds the arguments, specializes on them and compiles. It is run here as a
warm-up, with a driver that reports the GPU that is traced for.
"""

import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import fields
from linecache import getline
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import triton
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDAOptions
from triton.compiler import CompilationError
from triton.runtime import Autotuner, Heuristics, JITFunction, driver

from swizgen.arch import WARP
from swizgen.description import values
from swizgen.errors import InputError, error_context, unknown_name_error
from swizgen.text import join_words
from swizgen.trace.frontends.triton_arguments import (
    DIVISIBILITY,
    Pointer,
    Unknown,
    canonical_name,
    fill_unknowns,
    is_descriptor,
    parse_annotation,
    parse_argument,
    parse_constant,
)

_CONFIG = "config"  # the argument that picks one of an autotuner's configs by its index
_COUNTS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_OPTIONS = {each.name for each in fields(CUDAOptions)} - {"arch", "backend_name", "warp_size"}
_DEVICE = "swizgen"  # Triton keeps a function's compiled kernels by device
_DRIVER_LOCK = threading.RLock()
# Triton has no one error for a number that is used as a pointer. The last of these is MLIR's.
_NEEDS_POINTER = re.compile(
    r"Unsupported ptr type|must be a pointer type|no attribute 'element_ty'|must be [\w ]*\bptr\b"
)
_DIAGNOSTIC = re.compile(r"(?m)^(.+):(\d+):\d+: error: ")


class _InvalidIrError(Exception):
    """MLIR's verifier refused a module. The message is what it printed."""


class _Driver:
    """This answers Triton's questions about the GPU, and leaves the rest to the real driver."""

    def __init__(self, arch: int, real: Any, is_offline: bool) -> None:
        self._target, self._real = GPUTarget("cuda", arch, WARP), real
        if is_offline:
            self.get_current_device = lambda: _DEVICE
            self.get_current_stream = lambda device: None

    def get_current_target(self) -> Any:
        return self._target

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cuda", 0)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real or driver.default, name)


@contextmanager
def assume_gpu(arch: int, is_offline: bool = False) -> Iterator[None]:
    """Make Triton take the GPU to be of this architecture."""
    with _DRIVER_LOCK:
        real = driver._active  # `driver.active` would look for a GPU
        driver.set_active(_Driver(arch, real, is_offline))
        try:
            yield
        finally:
            driver.set_active(real)


@contextmanager
def _raise_diagnostics() -> Iterator[None]:
    """Make MLIR's verifier raise its errors. It prints them, and then Triton may print the IR."""
    original = ir.module.verify

    def verify(module: Any) -> bool:
        with TemporaryFile() as log:
            saved = os.dup(2)
            os.dup2(log.fileno(), 2)
            try:
                is_valid = original(module)
            finally:
                os.dup2(saved, 2)
                os.close(saved)
            log.seek(0)
            printed = log.read()
        if not is_valid:
            raise _InvalidIrError(printed.decode(errors="replace"))
        if printed:  # warnings
            os.write(2, printed)
        return True

    ir.module.verify = verify
    try:
        yield
    finally:
        ir.module.verify = original


def unwrap(kernel: Any) -> tuple[list[Any], Any]:
    """Return a kernel's autotuners and heuristics from the outside in, and its JIT function."""
    wrappers = []
    while isinstance(kernel, Autotuner | Heuristics):
        wrappers.append(kernel)
        kernel = kernel.fn
    if type(kernel).__name__.endswith("InterpretedFunction"):
        raise InputError("Triton's interpreter compiles nothing. Unset TRITON_INTERPRET.")
    if not isinstance(kernel, JITFunction):
        raise InputError(
            f"a {type(kernel).__name__} cannot be traced. Give the @triton.jit function inside it, "
            "or the kernel that it has compiled."
        )
    return wrappers, kernel


def list_names(kernel: Any) -> list[str]:
    """Return the names that `args` may have: the parameters, and the options of a launch."""
    wrappers, function = unwrap(kernel)
    is_tuned = any(isinstance(each, Autotuner) for each in wrappers)
    return [*function.arg_names, *sorted(_OPTIONS), *([_CONFIG] if is_tuned else [])]


def compile_launch(
    kernel: Any, given: Mapping[str, object], arch: int
) -> tuple[Any, dict[str, Any], list[str]]:
    """Return the compiled kernel, its arguments by name, and notes on what was assumed."""
    wrappers, function = unwrap(kernel)
    arguments = _parse_arguments(kernel, given)
    index = None if _CONFIG in function.arg_names else arguments.pop(_CONFIG, None)
    supplied = {name for each in wrappers for name in _list_supplied(each)}
    _complete_arguments(function, arguments, supplied)
    notes = [*_note_assumptions(function, arguments)]
    with assume_gpu(arch, is_offline=True), _raise_diagnostics():
        for wrapper in wrappers:
            if isinstance(wrapper, Autotuner):
                notes.append(_apply_config(wrapper, arguments, index))
            else:
                _apply_heuristics(wrapper, arguments, given)
        _complete_arguments(function, arguments, set())
        try:
            compiled = function.run(grid=None, warmup=True, **fill_unknowns(arguments))
        except OSError:
            raise
        except Exception as error:  # its front end runs the user's code, and raises any type
            raise InputError(_explain_failure(error, function, arguments)) from None
        finally:
            function.device_caches.pop(_DEVICE, None)
    defaults = {x.name: x.default for x in function.params if x.has_default}
    return compiled, defaults | arguments, notes


def _parse_arguments(kernel: Any, given: Mapping[str, object]) -> dict[str, Any]:
    function, names, parsed = unwrap(kernel)[1], list_names(kernel), {}
    runtime = {each.name for each in function.params if not each.is_constexpr}
    for name, value in given.items():
        if name not in names:
            shown = [each for each in names if each not in _OPTIONS or each in _COUNTS]
            raise unknown_name_error("argument", name, shown)
        with error_context(f"argument {name}"):
            if name in runtime:
                parsed[name] = parse_argument(value, function)
            elif name in _COUNTS and value is not None:
                parsed[name] = values.integer(value, {})
            else:
                parsed[name] = parse_constant(value, function)
    return parsed


def _list_supplied(wrapper: Any) -> set[str]:
    if isinstance(wrapper, Autotuner):
        return {name for config in wrapper.configs for name in config.all_kwargs()}
    return set(wrapper.values)


def _complete_arguments(function: Any, arguments: dict[str, Any], supplied: set[str]) -> None:
    """Add the arguments that have a type by their annotations, and ask for all that have none."""
    absent = [
        each
        for each in function.params
        if not (each.name in arguments or each.name in supplied or each.has_default)
    ]
    arguments |= {x.name: parse_annotation(x) for x in absent if x.annotation_type}
    if missing := [each for each in absent if each.name not in arguments]:
        names = [each.name for each in missing]
        flags = ",".join(f"{name}=VALUE" for name in names)
        message = f"Triton needs {join_words(names)} to compile it.\nGive --arg {flags}."
        if not all(each.is_constexpr for each in missing):
            message += " For a pointer give its type, as *fp16; for an integer, its value or i32."
        raise InputError(message)


def _note_assumptions(function: Any, arguments: Mapping[str, Any]) -> Iterator[str]:
    specialized = [
        (each.name, arguments.get(each.name))
        for each in function.params
        if not (each.do_not_specialize or each.do_not_specialize_on_alignment)
    ]
    pointers = [
        name
        for name, x in specialized
        if isinstance(x, Pointer) and x.address is None and x.alignment is None
    ]
    if pointers:
        yield (
            f"It is compiled with {join_words(pointers)} aligned to {DIVISIBILITY} bytes, "
            "as a new tensor is."
        )
    integers = [
        name
        for name, x in specialized
        if isinstance(x, Unknown) and type(x.example) is int and x.example % DIVISIBILITY
    ]
    if integers:
        yield (
            f"It is compiled for any value of {join_words(integers)}. A launch with 1, or with a "
            f"multiple of {DIVISIBILITY}, gets other code: give the value."
        )


def _apply_heuristics(wrapper: Any, arguments: dict[str, Any], given: Mapping[str, object]) -> None:
    for name, heuristic in wrapper.values.items():
        if name not in given:
            with _run_callback(f"the heuristic for {name}", f"--arg {name}=VALUE"):
                arguments[name] = heuristic(_drop_unknowns(arguments))


def _apply_config(tuner: Any, arguments: dict[str, Any], index: object) -> str:
    """Add the values of one config to those that are given, and return a note that says which."""
    config, reason = _choose_config(tuner, arguments, index)
    settings = config.all_kwargs()
    changed = [name for name, x in settings.items() if arguments.get(name, x) != x]
    arguments |= settings | arguments
    if config.pre_hook and any(map(is_descriptor, arguments.values())):
        with _run_callback("the config's pre_hook", "the function inside the autotuner"):
            config.pre_hook(_drop_unknowns(arguments))
    listed = ", ".join(f"{name}={arguments[name]}" for name in settings)
    changes = f", with your {join_words(changed)}" if changed else ""
    if len(tuner.configs) == 1 or config not in tuner.configs:
        return f"This is the autotuner's config{changes}: {listed}."
    return (
        f"This is the autotuner's config {tuner.configs.index(config)}{reason}{changes}: {listed}. "
        f"For another, give its values, or --arg {_CONFIG}=N from 0 to {len(tuner.configs) - 1}."
    )


def _choose_config(tuner: Any, arguments: Mapping[str, Any], index: object) -> tuple[Any, str]:
    """Return a config and the reason for it. Nothing can be timed without a GPU."""
    configs = tuner.configs
    if index is not None:
        if type(index) is not int or not 0 <= index < len(configs):
            raise InputError(
                f"argument {_CONFIG}: expected 0 to {len(configs) - 1}, found {index!r:.60}."
            )
        return configs[index], ""

    def agrees(config: Any) -> bool:
        return all(arguments.get(name, x) == x for name, x in config.all_kwargs().items())

    if (tuned := _find_tuned(tuner, arguments)) and agrees(tuned):
        return tuned, ", which it chose for these arguments"
    if tuner.early_config_prune and len(configs) > 1:
        known = _drop_unknowns(arguments)
        with _run_callback("early_config_prune", f"--arg {_CONFIG}=N"):
            configs = list(tuner.early_config_prune(configs, known, **known))
        if not configs:
            raise InputError("early_config_prune leaves no config for these arguments.")
    return next(filter(agrees, configs), configs[0]), ", the first that fits the arguments"


def _find_tuned(tuner: Any, arguments: Mapping[str, Any]) -> Any:
    """Return the config that earlier launches chose. Its key is values, and then tensors' types."""
    key = tuple(arguments[name] for name in tuner.keys if name in arguments)
    ordered = (arguments.get(name) for name in tuner.arg_names)
    pointers = (each for each in ordered if isinstance(each, Pointer))
    types = [canonical_name(each.dtype) for each in pointers]
    for known, config in tuner.cache.items():
        with suppress(InputError):  # a longer key has a value where these have a type
            if known[: len(key)] == key and [*map(canonical_name, known[len(key) :])] == types:
                return config
    return None


def _drop_unknowns(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: x for name, x in arguments.items() if not isinstance(x, Unknown)}


@contextmanager
def _run_callback(what: str, alternative: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"{what} needs the value of {error}. Give it, or {alternative}.") from None
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).rstrip('.')}"
        raise InputError(f"{what} raised {cause}. Give {alternative}.") from None


def _explain_failure(error: BaseException, function: Any, arguments: Mapping[str, Any]) -> str:
    """Return the line of each call that led to a compiler's error, and then the cause."""
    lines, cause = [f"Triton {triton.__version__} cannot compile it:"], str(error)
    link: BaseException | None = error
    while isinstance(link, CompilationError):
        if link.src and (number := getattr(link.node, "lineno", 0)):
            place = _locate(function, link.src, number)
            lines.append(f"  {place}: {link.src.splitlines()[number - 1].strip()}")
        cause = link.error_message or str(link.__cause__ or type(link).__name__)
        link = link.__cause__
    if isinstance(error, _InvalidIrError) and (first := _DIAGNOSTIC.search(cause)):
        file, number = first.groups()
        lines.append(f"  {Path(file).name}:{number}: {getline(file, int(number)).strip()}")
        cause = re.sub(r"(?m)\n.*\n *\^$", "", cause[first.end() :])  # without the quoted source
    if _NEEDS_POINTER.search(cause) and (names := _list_numbers(function, arguments)):
        given = "are given as numbers" if names[1:] else "is given as a number"
        hint = "For a pointer give its type, as in --arg 'NAME=*fp32'."
        cause = f"{cause.strip().splitlines()[0]:.200}\n{join_words(names)} {given}. {hint}"
    return "\n".join([*lines, cause.strip()])


def _list_numbers(function: Any, arguments: Mapping[str, Any]) -> list[str]:
    """Return the parameters that were given a number or a number's type, and could be pointers."""
    names = (x.name for x in function.params if not (x.is_constexpr or x.annotation_type))
    return [name for name in names if isinstance(arguments.get(name), int | float | Unknown)]


def _locate(function: Any, source: str, number: int) -> str:
    """Return the place of a line of a JIT function's source, which starts at its `def`."""
    for each in (function, *function.__globals__.values()):
        if isinstance(each, JITFunction) and each.src == source:
            decorators = len(each.raw_src) - len(source.splitlines())
            line = each.starting_line_number + decorators + number - 1
            return f"{Path(each.fn.__code__.co_filename).name}:{line}"
    return "in " + re.sub(r"(?s)^def\s+(\w+).*", r"\1", source)
