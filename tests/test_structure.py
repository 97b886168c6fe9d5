"""The rules of the source tree that import-linter cannot hold."""

import ast
import functools
from collections import Counter, defaultdict
from pathlib import Path

ROOT = Path(__file__).parent.parent
FOLDERS = "sdk", "layers", "backends", "strategies", "formats", "cli"


@functools.cache
def modules():
    paths = (path for folder in FOLDERS for path in sorted((ROOT / folder).rglob("*.py")))
    return {path.relative_to(ROOT): ast.parse(path.read_text(encoding="utf-8")) for path in paths}


def is_private(name):
    return name.startswith("_") and not name.endswith("_") and name not in ("_fields", "_replace")  # a named tuple's


def test_no_folder_is_crowded():
    assert {folder: n for folder, n in Counter(path.parent for path in modules()).items() if n > 25} == {}


def test_every_module_has_a_header():
    assert [path for path, tree in modules().items() if not ast.get_docstring(tree)] == []


def test_a_family_has_the_same_path_for_layers_workloads_and_cases():
    def families(root):
        paths = (path.relative_to(root) for path in modules() if path.parent.parent == Path(root))
        return {path for path in paths if path.stem != "__init__" and path.parts[0] != "integer"}

    assert families("backends/reference") <= families("layers") >= families("sdk/testing/cases")


def test_no_folder_uses_the_private_names_of_another():
    defined, used, imported = defaultdict(set), set(), []
    for path, tree in modules().items():
        for node in ast.walk(tree):
            match node:
                case ast.ImportFrom(module=module, names=names) if module.startswith("netwright"):
                    parts = [*module.split("."), *(each.name for each in names)]
                    imported += [(path, part) for part in parts if is_private(part) and path != Path("sdk/__init__.py")]
                case ast.FunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                    defined[name].add(path.parent)
                case ast.Attribute(attr=name, value=ast.Name(id="self"), ctx=ast.Store()):
                    defined[name].add(path.parent)
                case ast.Attribute(attr=name) if is_private(name):
                    used.add((path, name))
    siblings = {(path, name) for path, name in imported if path.parent in defined[name]}
    assert [each for each in imported if each not in siblings] == []
    foreign = {(path.name, name) for path, name in used if defined[name] and path.parent not in defined[name]}
    assert foreign - {("values.py", "_insert"), ("jit.py", "_lock")} == set()  # those two are llvmlite's


def test_no_class_overrides_a_private_member_of_another_folders_class():
    classes = [(path, node) for path, tree in modules().items() for node in tree.body if isinstance(node, ast.ClassDef)]
    homes = defaultdict(list)
    for path, node in classes:
        homes[node.name].append((path.parent, private_members(node)))
    clashes = [
        (path, node.name, shared)
        for path, node in classes
        for base in node.bases
        for folder, members in homes[ast.unparse(base).partition("[")[0]]
        if folder != path.parent and (shared := members & private_members(node))
    ]
    assert clashes == []


def private_members(cls):
    targets = (each for node in cls.body for each in getattr(node, "targets", [getattr(node, "target", node)]))
    return {name for each in targets if is_private(name := getattr(each, "name", getattr(each, "id", "")))}
