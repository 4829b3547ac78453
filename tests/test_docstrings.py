"""Every public name has a docstring, and the examples in docstrings run."""

import doctest
import importlib
import inspect
import pkgutil
import re
import sys
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest

import s3store
import s3store.aio
import s3store.integrations
from s3store.extras import MissingExtraError

ROOT = Path(__file__).parents[1]
MODULES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in (ROOT / "s3store").rglob("*.py")
    if ">>> " in path.read_text(encoding="utf-8")
)
HELPERS = (ROOT / "docs/integrations/your-own.md").read_text(encoding="utf-8")
PUBLIC = [
    "s3store",
    "s3store.aio.call",
    "s3store.aio.each",
    "s3store.ui",
    *re.findall(r"`(s3store\.[\w.]+)`", "".join(re.findall(r"(?m)^\| `.*?\|", HELPERS))),
    *(m.name for m in pkgutil.iter_modules(s3store.integrations.__path__, "s3store.integrations.")),
]


@pytest.mark.parametrize("name", MODULES)
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, tried = doctest.testmod(pytest.importorskip(name, exc_type=ImportError))
    assert tried and not failed


def members(path, thing):
    """The thing, then each public method and property that we gave it."""
    yield path, thing
    for owner in thing.__mro__ if inspect.isclass(thing) else ():
        for name, member in vars(owner).items() if is_ours(owner) else ():
            if name.startswith("_") or inspect.getattr_static(thing, name) is not member:
                continue
            if isinstance(member, property | cached_property):
                yield f"{path}.{name}", member
            elif inspect.isroutine(member) and is_ours(getattr(thing, name)):
                yield f"{path}.{name}", getattr(thing, name)


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").partition(".")[0] == "s3store"


def results(thing):
    """Our classes that a method or a property is declared to give."""
    function = getattr(thing, "fget", None) or getattr(thing, "func", thing)
    if not inspect.isfunction(function):
        return []
    pending, found = [function.__annotations__.get("return")], []
    while pending:
        hint = getattr(hint := pending.pop(), "__forward_arg__", hint)
        if isinstance(hint, str):
            known = vars(sys.modules[function.__module__]) | vars(s3store.aio)
            pending += [known.get(word) for word in re.findall(r"\w+", hint)]
        elif inspect.isclass(hint) and not get_origin(hint):
            found += [hint] * is_ours(hint)
        elif get_origin(hint) not in (None, Literal):
            pending += [get_origin(hint), *get_args(hint)]
    return found


def undocumented(roots):
    """The public names without a docstring, among the roots and all that they lead to."""
    pending, seen, lacking = [*roots], set(), []
    while pending:
        root = pending.pop()
        if root in seen or not (inspect.isclass(root) or inspect.isfunction(root)):
            continue
        seen.add(root)
        if root is s3store.Archive:  # Its collections are attributes of each instance.
            with s3store.open("memory://") as archive:
                held = [*vars(archive).items(), *vars(archive.aio).items()]
            pending += [type(value) for name, value in held if name[0] != "_"]
        for path, thing in members(root.__qualname__, root):
            text = thing.__doc__ or ""  # Unlike `inspect.getdoc`, this inherits nothing.
            if not text.strip() or text.startswith(f"{path}("):  # A dataclass makes one up.
                lacking.append(f"{root.__module__}.{path}")
            pending += results(thing)
    return sorted(lacking)


def exported(name):
    """The thing of that name, or all that a module of that name offers."""
    try:
        module = pkgutil.resolve_name(name)
    except AttributeError:  # It hides why an import failed, such as a missing extra.
        module = importlib.import_module(name)
    if not inspect.ismodule(module):
        return [module]
    assert module.__doc__
    own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == name]
    return [getattr(module, key) for key in getattr(module, "__all__", own) if key[0] != "_"]


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_has_a_docstring(name):
    try:
        things = exported(name)
    except MissingExtraError as error:
        pytest.skip(str(error))
    assert things and undocumented(things) == []


def test_a_missing_docstring_is_found(monkeypatch):
    monkeypatch.setattr(s3store.Store.scan, "__doc__", None)
    monkeypatch.setattr(s3store.ArtifactInfo, "__doc__", "ArtifactInfo(name: str)")
    assert undocumented([s3store.open]) == [
        "s3store.collections.artifacts.ArtifactInfo",
        "s3store.collections.stores.Store.scan",
    ]
