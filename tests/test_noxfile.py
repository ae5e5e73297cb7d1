"""What nox does on a machine that can't run one of its sessions."""

import platform
import runpy
import sys
from types import SimpleNamespace

import nox
import pytest


class Ended(Exception):
    pass


def session_that_prints(text):
    def end(how):
        def raise_it(reason):
            raise Ended(f"{how}: {reason}")

        return raise_it

    return SimpleNamespace(run=lambda *command, **options: text, skip=end("skipped"), error=end("failed"))


@pytest.fixture
def noxfile(root, monkeypatch):
    monkeypatch.chdir(root)
    monkeypatch.delenv("NOXSESSION", raising=False)
    monkeypatch.setattr(sys, "argv", ["nox"])
    monkeypatch.setattr(nox, "session", lambda **options: lambda function: function)
    return SimpleNamespace(**runpy.run_path("noxfile.py"))


@pytest.mark.parametrize(("arguments", "ending"), [([], "skipped"), (["-v"], "skipped"), (["-s", "wgpu"], "failed")])
def test_a_missing_adapter_fails_only_a_session_that_was_named(noxfile, arguments, ending):
    sys.argv += arguments
    noxfile.require_webgpu_adapter(session_that_prints("10 adapters\n"))
    with pytest.raises(Ended, match=f"{ending}: WebGPU found no adapter"):
        noxfile.require_webgpu_adapter(session_that_prints("a driver's warning\n0 adapters\n"))


def test_an_old_macos_is_named_before_anything_is_installed(noxfile, monkeypatch):
    monkeypatch.setattr(platform, "mac_ver", lambda: ("13.6.1",))
    with pytest.raises(Ended, match=r"skipped: .* need macOS 14 or later, and this is 13\.6\.1"):
        noxfile.install(session_that_prints(""), noxfile.ECOSYSTEMS["mps"])
    assert noxfile.ECOSYSTEMS["wgpu"].obstacle() is None
    monkeypatch.setattr(platform, "mac_ver", lambda: ("14.0",))
    assert noxfile.ECOSYSTEMS["mps"].obstacle() is None


@pytest.mark.parametrize(
    ("machine", "glibc", "fits"), [("aarch64", "2.31", 0), ("aarch64", "2.34", 1), ("x86_64", "2.31", 1)]
)
def test_onnx_runtime_s_arm_wheel_needs_a_recent_glibc(noxfile, monkeypatch, machine, glibc, fits):
    monkeypatch.setattr(platform, "mac_ver", lambda: ("",))
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", glibc))
    assert (noxfile.ECOSYSTEMS["ort"].obstacle() is None) == fits
