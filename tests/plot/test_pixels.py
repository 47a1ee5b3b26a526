import numpy as np
import pytest

from sharpfit.plot.pixels import sample_adaptively


@pytest.mark.parametrize("shape", [(2, 2), (5, 3), (203, 150)])
def test_adaptive_sampling_is_exact_for_planes_with_a_jump(shape):
    rows, columns = np.indices(shape)
    regions = (rows > 0.7 * columns + 20).astype(int)
    expected = 0.01 * rows - 0.02 * columns + 0.03 * regions
    is_drawn = np.hypot(rows, columns) < 180
    counts = []

    def evaluate(*pixels):
        counts.append(len(pixels[0]))
        return expected[pixels], regions[pixels]

    values, labels = sample_adaptively(evaluate, is_drawn, np.zeros(shape, int))
    np.testing.assert_allclose(values, np.where(is_drawn, expected, np.nan), atol=1e-12)
    np.testing.assert_array_equal(labels, np.where(is_drawn, regions, -1))
    assert sum(counts) <= max(15, is_drawn.sum() / 5)


def test_detail_between_dense_rows_is_evaluated():
    expected = np.zeros((9, 9))
    expected[2, 2] = 1
    nearest_row = np.arange(81).reshape(9, 9)
    values, _ = sample_adaptively(lambda *it: (expected[it], -1), nearest_row >= 0, nearest_row)
    np.testing.assert_array_equal(values, expected)
