"""Exact scale factors that prevent overflow and underflow."""

import math


def floor_to_power_of_two(size: float) -> float:
    """Return the power of two that divides `size` into [1, 2) without rounding error."""
    return math.ldexp(0.5, math.frexp(size)[1])
