"""STUMPY: the matrix profiles of a time series. Its users write no kernels, so they edit data."""

import numpy as np
import stumpy

series = np.random.default_rng(1).normal(size=2000).cumsum()
window = 50
# The edit adds: window += 14
profiles = [stumpy.gpu_stump(series, window, normalize=choice) for choice in (True, False)]
np.save("result.npy", np.array([profile[:, 0] for profile in profiles], dtype=np.float64))
