"""A call in a child process finds what its parent found, wherever that works."""

import importlib
import os
import sys

import pytest

import swizgen
from swizgen.arch import parse_arch
from swizgen.runtime.child import CrashError, call_in_child
from tests.support import ROOT


def test_the_result_or_the_error_comes_from_another_process():
    assert call_in_child(os.getpid) != os.getpid()
    assert call_in_child(parse_arch, "sm_80") == parse_arch("sm_80")
    with pytest.raises(swizgen.InputError, match="volta"):
        call_in_child(parse_arch, "volta")


def test_a_child_that_dies_is_an_error():
    with pytest.raises(CrashError, match="_exit ended with status 7"):
        call_in_child(os._exit, 7)


def test_the_child_searches_in_its_parents_order(monkeypatch):
    root = str(ROOT)
    search = [*(each for each in sys.path if each and each != root), root]
    monkeypatch.setattr(sys, "path", search)
    assert call_in_child(eval, "__import__('sys').path") == search


def test_a_notebooks_path_is_searched_but_not_its_working_folder(tmp_path, monkeypatch):
    work, added = tmp_path / "work", tmp_path / "added"
    for file in work / "swizgen/__init__.py", work / "pickle.py", added / "swizgen/__init__.py":
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("raise SystemExit('the wrong module')")
    (added / "locating.py").write_text("import swizgen\ndef locate(): return swizgen.__file__")
    monkeypatch.chdir(work)
    monkeypatch.setattr(sys, "path", ["", str(added), *(x for x in sys.path if x != str(ROOT))])
    assert call_in_child(importlib.import_module("locating").locate) == swizgen.__file__
