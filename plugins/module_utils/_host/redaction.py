# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The one redactor, for the node and the controller.

Settings, and what other programs say, are shown as far as they are known to be harmless. Our own text is written from
harmless parts, and loses only what is plainly a credential.
"""

from __future__ import annotations

import re
from typing import Any, Callable, Iterable, Mapping, Tuple
from urllib.parse import unquote

HIDDEN = "********"
Path = Tuple[str, ...]


def _one_of(patterns: str) -> str:
    return f"(?:{'|'.join(patterns.split())})"


_HARMLESS_SETTING = _one_of(
    r"""repository image version tag (?:imageP|p)ullPolicy imagePullSecrets name namespace [a-z]\w*Name secretEnv
    default mode type level \w*[Ss]trategy \w*Seconds \w*[Ii]nterval \w*Dir \w*[Rr]oot rootFS replicas runtimeClass
    kernelModuleType driverType defaultRuntime defaultWorkload gpuopsPausedUpdateStrategy
    default[-_]runtime(?:_name)? runtime(?:_type|_path)? add-runtime BinaryName path imports"""
)
_HARMLESS_SECTION = _one_of(r"tolerations nodeSelector affinity resources upgradePolicy rollingUpdate valueFrom")
_HARMLESS_VARIABLE = _one_of(
    r"""(?i:(?:https?|ftp|all|no)_proxy)
    (?:CONTAINERD|DOCKER|CRIO|RUNTIME)_(?:CONFIG|CONFIG_SOURCE|SOCKET|RUNTIME_CLASS)
    NVIDIA_(?:RUNTIME_NAME|CONTAINER_RUNTIME_MODE|VISIBLE_DEVICES|DRIVER_CAPABILITIES|DRIVER_ROOT|CDI_HOOK_PATH)
    DEVICE_(?:LIST|ID)_STRATEGY MIG_STRATEGY MPS_ROOT PASS_DEVICE_SPECS DRAIN_TIMEOUT_SECONDS"""
)
_HARMLESS_IN_LOGS = _one_of(
    r"(?i:msg|message|err|error|desc|code|reason|status|time|ts|logger|caller|node|pod|container|device|kernel) app"
    r" [\w.-]*(?:nvidia\.com|kubernetes\.io)/[\w.-]+"
)
_PLAIN_VALUE = r"""["']?(?:(?i:true|false)|v?\d{1,5}(?:\.\d+)*)["']?[.,;)]?(?!\S)"""

_TELLING = _one_of(
    r"""passw(?:or)?d passphrase [-_]pass(?![a-z]) pwd token secret(?![a-z]) credential auth(?:orization)?(?![a-z])
    (?:(?<!topology)[-_]|api|access|private|client|licen[cs]e)key(?![a-z]) dockerconfigjson"""
)
_TELLING_KEY = re.compile(rf"{_TELLING}|^(?:secrets|auths|pass|login)$", re.IGNORECASE)
_VARIABLE = "$"  # in a path, it marks the name of an environment variable

_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|\Z)", re.DOTALL)
_JWT = re.compile(r"(?<![\w-])eyJ[\w-]{8,}\.[\w-]+\.[\w-]+")
_BEARER = re.compile(r"(?<=Bearer )(?![Tt]oken\b)[^\s\"']+")
_LOGIN = re.compile(r"""(?:(?<=://)|(?<![^\s=,"'(])[^\s:=@"'/]{1,100}:(?!//))\S{1,500}(?=@(?!sha256:))""")
_USER_FLAG = re.compile(r"(?<!\S)(-[uU] |--(?:proxy-)?user[ =])[^\s:]{1,100}:\S+")
_LEAD = rf"""{_TELLING}(?:-data|\w{{0,40}})\\?["']?\s*[=:]\s*|--[\w-]{{0,40}}(?:password|token|secret|-key) +(?!-)"""
_TELLING_ASSIGNMENT = re.compile(
    rf"""((?:{_LEAD})(?:\\?(["']))?(?:Bearer |Basic |Token )?)(?(2)(?:\\.(?![,}}])|(?!\2)[^\\\n])+|[^\s"',]\S*)""",
    re.IGNORECASE,
)
_QUOTED = r'"(?:\\.|[^"\\\n])*"' + r"|'[^'\n]*'"
_HARMLESS_NAME = f"{_HARMLESS_SETTING}|{_HARMLESS_VARIABLE}|{_HARMLESS_IN_LOGS}"
_NAME = rf"(?<![\w./-])(?!-{{0,2}}(?:{_HARMLESS_NAME})\\?\"? ?[=:])[\w./-]{{1,100}}"
_ANY_ASSIGNMENT = re.compile(rf"""({_NAME}(?:=| = |\\?": ?(?=\\?")))(?!{_PLAIN_VALUE})(?:{_QUOTED}|[^\s={{\[]\S*)""")
# Letters and digits that are too many in a row for a word or a name. An image's digest is one that we know.
_RUN = r"(?<![A-Za-z0-9])(?<!sha256:)(?=[A-Za-z]*\d)"
_NO_WORD = re.compile(rf"{_RUN}(?:[A-Za-z0-9]{{20,}}|(?=[a-z0-9]*[A-Z])(?=[A-Z0-9]*[a-z])[A-Za-z0-9]{{16,}})")

_remembered: set[str] = set()


def redact_text(text: str) -> str:
    """For any text: without logins in URLs, keys and tokens, and whatever is assigned to a telling name."""
    for pattern in (_PRIVATE_KEY, _JWT, _BEARER, *([_LOGIN] if "@" in text else [])):
        text = pattern.sub(HIDDEN, text)
    return _TELLING_ASSIGNMENT.sub(rf"\1{HIDDEN}", _USER_FLAG.sub(rf"\1{HIDDEN}", text))


def redact_foreign(text: str) -> str:
    """For a log or another program's error, which may quote anything that it was given."""
    for secret in sorted(_remembered, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return _NO_WORD.sub(HIDDEN, _ANY_ASSIGNMENT.sub(rf"\1{HIDDEN}", redact_text(text)))


def redact(data: Any, clean: Callable[[str], str] = redact_text) -> Any:
    """For JSON data of our own making. `clean` gets each text."""

    def leaf(path: Path, value: Any) -> Any:
        if _is_telling(path) or (path and path[-1].startswith(_VARIABLE)):
            return _shown(path, value)
        return clean(value) if isinstance(value, str) else value

    return _walk(data, (), leaf)


def redact_settings(settings: Any, earlier: Any = None) -> Any:
    """For Helm values, specs and config files. A hidden value says so if it differs from the one in `earlier`."""
    before = _leaves(earlier)

    def leaf(path: Path, value: Any) -> Any:
        shown = _shown(path, value)
        others = [old for at, old in before if at == path]
        return f"{shown} (changed)" if shown != value and others and value not in others else shown

    return _walk(settings, (), leaf)


def remember(settings: Any) -> None:
    """From now on, `redact_foreign` also takes out what these settings hide, wherever it is quoted."""
    for path, value in _leaves(settings):
        text = str(value)
        if _shown(path, value) != value:
            # A plain word or a version may be hidden in the settings, and still is no secret in a log.
            parts = [text, *re.findall(r":(?!//)(.+)@", text), *re.findall(r"^-[\w-]+=(.+)", text)]
            plain = r".{0,5}" if _is_telling(path) else r".{0,5}|/.*|\d+(\.\d+)+"
            plain += "" if _is_telling(path) or path[-1].startswith(_VARIABLE) else r"|.{0,7}|[a-z./_ -]+|\d+"
            remember_texts(part for part in parts if not re.fullmatch(plain, part))


def remember_texts(secrets: Iterable[str]) -> None:
    _remembered.update(form for secret in secrets if secret for form in (secret, unquote(secret)))


def remembered() -> frozenset[str]:
    return frozenset(_remembered)


def _shown(path: Path, value: Any) -> Any:
    if value in (None, ""):
        return value
    if not _is_harmless(path, value):
        return HIDDEN
    if not isinstance(value, str):
        return value
    return redact_text(re.sub(r"^(\w+://)?.*(?=@(?!sha256:))", rf"\1{HIDDEN}", value))


def _is_harmless(path: Path, value: Any) -> bool:
    last = path[-1] if path else ""
    if _is_telling(path):
        return False
    if str(value).lower() in ("true", "false"):
        return True
    if last.startswith(_VARIABLE):
        return bool(re.fullmatch(_HARMLESS_VARIABLE, last[1:]))
    # NVIDIA's formats for sharing and for MIG have no field for a secret.
    if path[-3:-1] in (("config", "data"), ("config", "map")):
        return True
    return bool(re.fullmatch(_HARMLESS_SETTING, last)) or any(re.fullmatch(_HARMLESS_SECTION, key) for key in path)


def _is_telling(path: Path) -> bool:
    return any(_TELLING_KEY.search(key) and not key.endswith("Ref") for key in path)


def _walk(value: Any, path: Path, leaf: Callable[[Path, Any], Any]) -> Any:
    if isinstance(value, (list, tuple)):
        return [_walk(entry, path, leaf) for entry in value]
    if not isinstance(value, Mapping):
        return leaf(path, value)
    names = {"value": f"{_VARIABLE}{value['name']}"} if "name" in value else {}
    if value.get("kind") == "Secret":
        names = {"data": "secret", "stringData": "secret"}
    return {key: _walk(entry, (*path, names.get(key, str(key))), leaf) for key, entry in value.items()}


def _leaves(settings: Any) -> list[tuple[Path, Any]]:
    found: list[tuple[Path, Any]] = []
    _walk(settings, (), lambda path, value: found.append((path, value)))
    return found
