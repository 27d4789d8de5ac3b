"""The program that is recorded, and a stored capture of it.

`python -m tests.record.support` writes the capture. It needs an H100 and nvcc.
"""

import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from swizgen.record import recorder
from swizgen.record.running import Settings, run_command
from swizgen.trace.symbols import short_name
from tests.support import DATA, run, tool

SOURCE = Path(__file__).with_name("program.cu")
CAPTURE = DATA / "h100-capture.tar.xz"
CAPTURED_PARTS = "kernels", "hopper", "graph", "fault"


def build_program(folder, *flags):
    (folder / "program.cu").write_text(f'#line 1 "/swizgen/program.cu"\n{SOURCE.read_text()}')
    run(tool("nvcc"), "-lineinfo", *flags, "program.cu", "-o", "program", cwd=folder)
    return folder / "program"


def line_of(text):
    [number] = (k for k, line in enumerate(SOURCE.read_text().splitlines(), 1) if text in line)
    return number


def by_name(recording):
    return {each.kernel: each for each in recording.kernels}


def pretend_to_have_a_gpu(setattr=setattr):
    """The command still runs, but has to write its own capture, as `replay` does."""
    setattr(recorder, "find_gpus", lambda: None)
    setattr(recorder, "install_recorder", lambda folder, _: folder / "recorder.so")


def replay(capture, kernels, then="true"):
    """Return a command that writes the part of a capture that has these kernels."""
    for path in capture.glob("*.symbol"):
        if short_name(path.read_text()) not in kernels:
            path.unlink()
    return ["sh", "-c", f'cp "$0"/* "$SWIZGEN_RECORD_FOLDER"; {then}', str(capture)]


def files_of(capture, kernel):
    [path] = (x for x in capture.glob("*.symbol") if short_name(x.read_text()) == kernel)
    return path.with_suffix


if __name__ == "__main__":
    with TemporaryDirectory() as name, tarfile.open(CAPTURE, "w:xz") as archive:
        program, folder = build_program(Path(name), "-arch=sm_90a"), Path(name, "capture")
        folder.mkdir()
        library = recorder.install_recorder(folder, recorder.find_gpus())
        run_command([program, *CAPTURED_PARTS], library, Settings(1, 2**20, None), lambda: None)
        for path in sorted(folder.iterdir()):
            if path.suffix not in (".so", ".patches"):
                archive.add(path, path.name)
