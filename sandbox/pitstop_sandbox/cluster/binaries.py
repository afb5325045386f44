"""Finds, or downloads once, the programs of a Kubernetes control plane, and others like them."""

import asyncio
import fcntl
import os
import platform
import shutil
from collections.abc import Sequence
from pathlib import Path

from pitstop_sandbox.errors import SandboxError

KUBERNETES = "1.34"
BINARIES = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")

_PLATFORMS = {("Linux", "x86_64"), ("Linux", "aarch64")}
_ADVICE = f"Set KUBEBUILDER_ASSETS to a folder that holds {', '.join(BINARIES)} (Kubernetes {KUBERNETES})."


def find_binaries() -> Path:
    """The folder that holds all of `BINARIES`."""
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        if missing := _missing(Path(assets)):
            raise SandboxError(f"KUBEBUILDER_ASSETS is {assets}, which lacks {', '.join(missing)}.")
        return Path(assets).resolve()
    if (platform.system(), platform.machine()) not in _PLATFORMS:
        raise SandboxError(
            f"The sandbox cannot download Kubernetes for {platform.system()} {platform.machine()}. {_ADVICE}"
        )
    return _from_conda_forge(
        f"kubernetes-{KUBERNETES}", [f"kubernetes-server {KUBERNETES}.*", "etcd >=3.4.16"], BINARIES, _ADVICE
    )


def find_program(name: str, package: str, cache: Path | None = None) -> Path:
    """A program that a test or a benchmark needs, such as `kubectl` from `kubernetes-client 1.34.*`."""
    return _from_conda_forge(package.split()[0], [package], (name,), "", cache) / name


def find_python(name: str, packages: Sequence[str]) -> Path:
    """A Python of its own, which has these packages."""
    return _from_conda_forge(name, list(packages), ("python",), "") / "python"


def _from_conda_forge(
    folder: str, specs: list[str], programs: tuple[str, ...], advice: str, cache: Path | None = None
) -> Path:
    cache = cache or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pitstop-sandbox"
    try:
        return _cached(cache / folder, specs, programs)
    except Exception as error:  # py-rattler's errors share no narrower base class.
        raise SandboxError(
            f"Could not download {specs[0]} from conda-forge into {cache}: {error}\n{advice}"
        ) from error


def _missing(folder: Path, programs: tuple[str, ...] = BINARIES) -> list[str]:
    return [name for name in programs if not os.access(folder / name, os.X_OK)]


def _cached(prefix: Path, specs: list[str], programs: tuple[str, ...]) -> Path:
    prefix.parent.mkdir(parents=True, exist_ok=True)
    complete = prefix / "complete"
    with (prefix.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists() or _missing(prefix / "bin", programs):
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(_download(prefix, specs))
            complete.touch()
    return prefix / "bin"


async def _download(prefix: Path, specs: list[str]) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        specs,
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, show_progress=False)
