import pytest

from pitstop_sandbox import SandboxError
from pitstop_sandbox.cluster import binaries


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch, tmp_path):
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("platform.system", lambda: "Linux")
    monkeypatch.setattr("platform.machine", lambda: "x86_64")


def install(folder, names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).touch(mode=0o755)


def test_assets_are_used_once_complete(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    install(tmp_path, ["etcd", "kube-apiserver"])
    with pytest.raises(SandboxError, match="lacks kube-controller-manager, kube-scheduler"):
        binaries.find_binaries()
    install(tmp_path, binaries.BINARIES)
    assert binaries.find_binaries() == tmp_path


def test_an_unsupported_platform_is_told_the_way_out(monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    with pytest.raises(SandboxError, match=r"Darwin x86_64\. Set KUBEBUILDER_ASSETS"):
        binaries.find_binaries()


def test_a_failed_download_is_explained_then_repeated_then_cached(monkeypatch):
    downloads = []

    async def download(prefix, specs):
        downloads.append(prefix)
        install(prefix / "bin", binaries.BINARIES)
        if len(downloads) == 1:
            raise ConnectionError("connection reset")

    monkeypatch.setattr(binaries, "_download", download)
    with pytest.raises(SandboxError, match=r"Could not download .* connection reset\nSet KUBEBUILDER_ASSETS"):
        binaries.find_binaries()
    assert binaries.find_binaries() == binaries.find_binaries()
    assert len(downloads) == 2
