"""Debian's promtool, taken out of its package, so that no Prometheus is installed or started."""

import shutil
import subprocess

from lab.downloads import cached
from lab.machine import run

PACKAGES = ("promtool", "prometheus")  # before Debian 13, the server's package holds it


def _unpack(folder):
    def download():
        return any(run("apt-get", "download", name, cwd=folder, check=False).returncode == 0 for name in PACKAGES)

    folder.mkdir()
    if not download():
        run("apt-get", "update")
        assert download(), "apt offers no promtool"
    (package,) = folder.glob("*.deb")
    run("dpkg-deb", "--extract", package, folder / "package")
    (folder / "package/usr/bin/promtool").rename(folder / "promtool")
    shutil.rmtree(folder / "package")
    package.unlink()


def promtool(*arguments, stdin=""):
    binary = shutil.which("promtool") or cached("promtool", PACKAGES, _unpack) / "promtool"
    done = subprocess.run([binary, *arguments], input=stdin, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def samples(path):
    """A metrics file that promtool accepts and anyone may read, as {series: value}."""
    promtool("check", "metrics", stdin=path.read_text())
    assert path.stat().st_mode & 0o777 == 0o644
    pairs = (line.rpartition(" ") for line in path.read_text().splitlines() if not line.startswith("#"))
    return {series: int(value) for series, _, value in pairs}
