"""Build small debs and flat apt repositories."""

import hashlib
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from email.utils import formatdate
from pathlib import Path

from lab.machine import DEBIAN_13, run, write


@dataclass(frozen=True)
class Link:
    target: str


@dataclass(frozen=True)
class Deb:
    """`files` maps a path to text, bytes, a Link or a Path. `scripts` maps postinst and the like to shell code."""

    name: str
    version: str
    depends: str = ""
    files: dict = field(default_factory=dict)
    scripts: dict = field(default_factory=dict)
    fields: dict = field(default_factory=dict)
    arch: str = ""

    def control(self):
        fields = {
            "Package": self.name,
            "Version": self.version,
            "Architecture": self.arch or ARCH,
            "Maintainer": "The lab <lab@lab.test>",
            "Installed-Size": "16",
            "Depends": self.depends,
            **self.fields,
            "Description": "stand-in for tests",
        }
        return "".join(f"{key}: {value}\n" for key, value in fields.items() if value)


ARCH = run("dpkg", "--print-architecture").stdout.strip()


def write_files(root, files):
    for name, content in files.items():
        path = root / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if isinstance(content, Link):
            path.symlink_to(content.target)
        elif isinstance(content, Path):
            shutil.copy(content, path)
        else:
            write(path, content)


def build_deb(deb, folder):
    target = Path(folder) / f"{deb.name}_{deb.version.split(':')[-1]}_{deb.arch or ARCH}.deb"
    control = {"control": deb.control(), **{name: f"#!/bin/sh\nset -e\n{code}\n" for name, code in deb.scripts.items()}}
    if conffiles := [name for name in deb.files if name.startswith("/etc/")]:
        control["conffiles"] = "".join(f"{name}\n" for name in conffiles)
    with tempfile.TemporaryDirectory() as temporary:
        tree = Path(temporary, "tree")
        write_files(tree, {**deb.files, **{f"DEBIAN/{name}": text for name, text in control.items()}})
        run("dpkg-deb", "--root-owner-group", "-Znone", "--build", tree, target)
    return target


def build_repository(debs, folder, security=False, suite=DEBIAN_13):
    """Make folder a repository for the line `deb [trusted=yes] URL ./`."""
    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(4) as pool:
        paths = list(pool.map(lambda deb: build_deb(deb, folder), debs))
    index(folder, security, suite, {path: deb.control() for path, deb in zip(paths, debs, strict=True)})


def index(folder, security, suite, known=None):
    entries = []
    for path in sorted(folder.glob("*.deb")):
        control = (known or {}).get(path) or run("dpkg-deb", "--field", path).stdout
        path = path.rename(path.with_name(path.name.replace("%", "_")))  # apt's spelling of an epoch isn't URL-safe
        data = path.read_bytes()
        entries.append(f"{control}Filename: ./{path.name}\nSize: {len(data)}\nSHA256: {_sha256(data)}\n")
    packages = "\n".join(entries).encode()
    label, suite = ("Debian-Security", f"{suite}-security") if security else ("Lab", suite)
    origin = "Debian" if security else "Lab"  # what unattended-upgrades allows by default
    write(folder / "Packages", packages)
    write(
        folder / "Release",
        f"Origin: {origin}\nLabel: {label}\nSuite: {suite}\nCodename: {suite}\nDate: {formatdate(usegmt=True)}\n"
        f"SHA256:\n {_sha256(packages)} {len(packages)} Packages\n",
    )


def _sha256(data):
    return hashlib.sha256(data).hexdigest()
