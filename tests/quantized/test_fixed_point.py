import numpy as np
import pytest

from netwright.backends.reference.integer import fixed_point as fp


@pytest.mark.parametrize(("bits", "tolerance"), [(16, 1e-3), (32, 1e-6)])
@pytest.mark.parametrize("integer_bits", [0, 3, 6])
def test_functions_follow_their_definitions(bits, tolerance, integer_bits):
    one = 2 ** (bits - 1)
    raw = np.linspace(1 - one, one - 1, 4001).astype(np.int64)
    x = raw / one * 2**integer_bits
    for got, want in [
        (fp.logistic(raw, integer_bits, bits), 1 / (1 + np.exp(-x))),
        (fp.tanh(raw, integer_bits, bits), np.tanh(x)),
        (fp.exp_of_negative(-abs(raw), integer_bits, bits), np.exp(-abs(x))),
    ]:
        np.testing.assert_allclose(got / one, want, atol=tolerance)


def test_a_shift_rounds_ties_away_from_zero():
    assert fp.rounding_shift_right(np.array([-6, -5, -2, 2, 5, 6]), 2).tolist() == [-2, -1, -1, 1, 1, 2]


def test_the_one_product_that_overflows_saturates():
    assert fp.high_multiply(-(2**31), -(2**31)) == 2**31 - 1


@pytest.mark.parametrize(
    ("real", "expected"), [(0.75, (3 << 29, 0)), (1 - 2**-40, (1 << 30, 1)), (0, (0, 0)), (2**-40, (0, 0))]
)
def test_multipliers(real, expected):
    assert fp.quantize_multiplier(real) == expected
