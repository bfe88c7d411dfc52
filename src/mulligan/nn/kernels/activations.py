"""tanh and sigmoid on float32 scalars, for use inside Numba kernels.

Numba's cache of a calling kernel does not track this file. After an edit, delete the `.nbi` files.
"""

import numpy as np
from numba import njit

njit_fastmath = njit(cache=True, error_model="numpy", fastmath={"contract", "reassoc"})
_HALF, _SATURATION = np.float32(0.5), np.float32(9)


@njit_fastmath
def tanh(x: np.float32) -> np.float32:
    """Lambert's continued fraction. Unlike a libm call, it can be vectorized."""
    x = min(max(x, -_SATURATION), _SATURATION)
    upper, lower = np.float32(27), np.float32(1)
    for odd in range(25, 0, -2):
        upper, lower = np.float32(odd) * upper + x * x * lower, upper
    return x * lower / upper


@njit_fastmath
def sigmoid(x: np.float32) -> np.float32:
    return _HALF + _HALF * tanh(_HALF * x)
