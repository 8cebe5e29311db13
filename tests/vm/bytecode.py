"""For the guest's Python: remembers compiled code by its source's digest.

Ansible sends a module as a zip of sources. Compiling them costs an emulated CPU twenty seconds for each task.
"""

import marshal
import os
import sys
import zipimport
from importlib.util import source_hash

FOLDER = "/var/cache/bytecode"
_compile = zipimport._compile_source


def compiled(name, source):
    path = f"{FOLDER}/{source_hash(source).hex()}"
    if os.path.exists(path):
        with open(path, "rb") as file:
            return marshal.loads(file.read())
    code = _compile(name, source)
    with open(f"{path}.{os.getpid()}", "wb") as file:
        marshal.dump(code, file)
    os.rename(file.name, path)
    return code


def install():
    zipimport._compile_source = compiled


if __name__ == "__main__":
    os.makedirs(FOLDER, exist_ok=True)
    for name in sys.argv[1:]:
        with open(name, "rb") as file:
            compiled(name, file.read())
