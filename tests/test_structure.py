"""Limits on the source that keep it readable for a new maintainer."""

import ast
import graphlib
from collections import Counter
from pathlib import Path

import grimp
import pytest
from radon.visitors import ComplexityVisitor

ROOT = Path(__file__).parents[1]
MAX_COMPLEXITY = 15


@pytest.fixture(scope="module")
def nodes():
    paths = [*ROOT.glob("service/**/*.py"), *ROOT.glob("normalizers/**/*.py")]
    return [node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))]


@pytest.fixture(scope="module")
def functions(nodes):
    return [node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]


def test_at_most_1_percent_of_functions_are_complex(functions):
    scores = [ComplexityVisitor.from_ast(function).functions[0] for function in functions]
    names = [score.name for score in scores if score.complexity > MAX_COMPLEXITY]
    assert len(names) <= 0.01 * len(functions), names


def test_at_most_20_percent_of_function_names_are_one_word(functions):
    names = [
        function.name.strip("_")
        for function in functions
        if not function.name.startswith("__") and not any("property" in ast.dump(d) for d in function.decorator_list)
    ]
    one_word_names = [name for name in names if "_" not in name]
    assert len(one_word_names) <= 0.2 * len(names), Counter(one_word_names)


def test_no_class_name_is_defined_twice(nodes):
    counts = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_modules_import_each_other_without_a_cycle():
    graph = grimp.build_graph("evenhand", "evenhand_normalizers", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # Raises `CycleError` with the modules of a cycle.
    assert set(graphlib.TopologicalSorter(imports).static_order()) == graph.modules
