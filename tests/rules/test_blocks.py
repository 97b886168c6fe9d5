import pytest

from netwright import layers as L
from netwright.strategies.rules import space_to_depth
from support.stock_rules import names


@pytest.mark.parametrize(
    ("shape", "block", "fires"),
    [
        ((1, 2, 3, 4), (2, 2), True),
        ((1, "h", 3, 9), (3, 3), True),
        ((2, 2, 3, 4), (2, 2), False),
        ((1, 2, 3, 8), (2, 2), False),
        ((1, 2, 3, 4), (1, 4), False),
    ],
)
def test_only_one_image_with_square_blocks_becomes_depth_to_space(shape, block, fires):
    left = names(space_to_depth, lambda x: L.batch_to_space_nd(L.transpose(x, (3, 1, 2, 0)), block), shape)
    assert (left == "depth_to_space") == fires
