"""How LiteRT's reference kernels round."""

from netwright.core import DataType, Rounding


def rounding_for(operator: str, data_type: DataType) -> Rounding:
    """The rounding of a builtin operator, such as "CONV_2D", whose input has `data_type`."""
    if data_type.is_float or operator == "FULLY_CONNECTED":
        return Rounding.HALF_AWAY
    return Rounding.FIXED_POINT
