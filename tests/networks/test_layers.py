import jax
import numpy as np
import pytest

from episodic_rl.networks.layers import _convolve_by_product


@pytest.mark.parametrize(("size", "stride"), [(8, 4), (4, 2), (3, 1)])
def test_the_cpus_convolution_equals_xlas(size, stride):
    rng = np.random.default_rng(0)
    x, kernel = rng.random((2, 21, 18, 3), np.float32), rng.random((size, size, 3, 5), np.float32)
    order = ("NHWC", "HWIO", "NHWC")
    expected = jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), "VALID", dimension_numbers=order, precision="highest"
    )
    np.testing.assert_allclose(_convolve_by_product(x, kernel, stride), expected, rtol=1e-3)
