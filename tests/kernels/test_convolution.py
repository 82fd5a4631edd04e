import numpy as np
import pytest

from episodic_rl.kernels import Backend, convolve


@pytest.mark.parametrize(("size", "stride"), [(8, 4), (4, 2), (3, 1)])
def test_the_cpus_convolution_equals_xlas(size, stride):
    rng = np.random.default_rng(0)
    x, kernel = rng.random((2, 21, 18, 3), np.float32), rng.random((size, size, 3, 5), np.float32)
    ours, xlas = (convolve(x, kernel, stride, Backend(parallel)) for parallel in (False, True))
    np.testing.assert_allclose(ours, xlas, rtol=1e-3)
