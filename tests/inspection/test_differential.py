import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import false_discovery_control

from ray_micro.inspection.differential import adjust_p_values


@given(st.lists(st.floats(0, 1, allow_subnormal=False), min_size=1, max_size=30))
def test_adjusted_p_values_match_scipy(p_values):
    assert_allclose(adjust_p_values(np.array(p_values)), false_discovery_control(p_values))
