import operator
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import netwright as nw
from netwright import dims

h, w = dims.as_dim("h"), dims.as_dim("w")

ON_DIMS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "min": dims.minimum, "max": dims.maximum}
ON_INTS = ON_DIMS | {"min": min, "max": max}
DIVISIONS = {"//": operator.floordiv, "%": operator.mod}

expressions = st.recursive(
    st.sampled_from(["h", "w"]) | st.integers(-6, 9),
    lambda inner: (
        st.tuples(st.sampled_from(list(ON_DIMS)), inner, inner)
        | st.tuples(st.sampled_from(list(DIVISIONS)), inner, st.sampled_from([-3, 1, 2, 3, 4, 6, "h", ("+", "w", 1)]))
    ),
    max_leaves=7,
)


def evaluate(tree, names, operations):
    if not isinstance(tree, tuple):
        return names.get(tree, tree)
    return (operations | DIVISIONS)[tree[0]](*(evaluate(each, names, operations) for each in tree[1:]))


@settings(max_examples=500)
@given(expressions, st.integers(1, 40), st.integers(0, 40))
def test_simplifying_never_changes_the_value(tree, height, width):
    dim = evaluate(tree, {"h": h, "w": w}, ON_DIMS)
    sizes = {"h": height, "w": width}
    expected = evaluate(tree, sizes, ON_INTS)
    assert dim is nw.UNKNOWN or dims.substitute(dim, sizes) == expected
    assert dims.from_tree(dims.to_tree(dim)) == dim
    assert expected >= 0 or not dims.is_nonnegative(dim)
    if dim is not nw.UNKNOWN:
        assert eval(str(dim), sizes) == expected


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((h - 1) // 2 + 1, (h + 1) // 2),
        (h // 2 // 2, h // 4),
        (((h + 1) // 2 + 1) // 2, (h + 3) // 4),
        (h * w * 12 // (4 * w), 3 * h),
        ((h + 1) * w // (h + 1), w),
        (2 * h // 4, h // 2),
        (h + w - h, w),
        (dims.minimum(h + 1, h), h),
        (dims.broadcast(dims.minimum(h, 512), h), h),
        (dims.broadcast(dims.broadcast(h, w), h), dims.broadcast(w, h)),
    ],
)
def test_equal_sizes_compare_equal(left, right):
    assert left == right
    assert hash(left) == hash(right)


def test_a_name_is_never_parsed():
    odd = dims.as_dim("h + 1")
    assert odd != h + 1
    assert odd == "h + 1"
    assert dims.names_in(odd * h // 2) == {"h + 1", "h"}
    assert dims.as_dim("?") != nw.UNKNOWN


def test_unknown_sizes_are_neither_equal_nor_different():
    assert h + nw.UNKNOWN is nw.UNKNOWN
    assert not dims.same_shape((nw.UNKNOWN,), (nw.UNKNOWN,))
    assert not dims.differ(nw.UNKNOWN, 3)
    assert dims.differ(h, h + 1)
    assert pickle.loads(pickle.dumps(nw.UNKNOWN)) is nw.UNKNOWN


def test_expressions_cannot_grow_without_bound():
    dim = h
    for _ in range(40):
        dim = dims.maximum(dim * w - 1, dim + 2) // 3
    assert dim is nw.UNKNOWN
