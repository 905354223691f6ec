"""cuRAND: each thread takes a random walk."""

import numpy as np
from numba import cuda
from nvmath.device import random

BLOCKS, THREADS, STEPS = 256, 64, 100
generators = random.Compile()


@cuda.jit(link=generators.files, extensions=generators.extension)
def seed(states):
    i = cuda.grid(1)
    random.init(1, i, 0, states[i])


@cuda.jit(link=generators.files, extensions=generators.extension)
def walk(states, ends):
    i, position = cuda.grid(1), 0.0
    for _ in range(STEPS):
        position += random.normal(states[i])
        # The edit adds: position = abs(position)
    ends[i] = position


states = random.StatesPhilox4_32_10(BLOCKS * THREADS)
ends = cuda.device_array(BLOCKS * THREADS)
seed[BLOCKS, THREADS](states)
walk[BLOCKS, THREADS](states, ends)
np.save("result.npy", ends.copy_to_host())
