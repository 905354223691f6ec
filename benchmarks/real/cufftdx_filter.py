"""cuFFTDx: one kernel transforms each signal, damps its high frequencies and transforms it back."""

import numpy as np
from numba import cuda
from nvmath.device import FFT

SIZE, SIGNALS, PER_THREAD = 128, 64, 8
forward, inverse = (
    FFT(
        fft_type="c2c",
        size=SIZE,
        precision=np.float32,
        direction=direction,
        elements_per_thread=PER_THREAD,
        ffts_per_block=1,
        execution="Block",
    )
    for direction in ("forward", "inverse")
)


@cuda.jit
def smooth(signals):
    own = cuda.local.array(forward.storage_size, forward.value_type)
    shared = cuda.shared.array(0, forward.value_type)
    signal, first = signals[cuda.blockIdx.x], cuda.threadIdx.x
    for i in range(PER_THREAD):
        own[i] = signal[first + i * forward.stride]
    forward.execute(own, shared)
    for i in range(PER_THREAD):
        index = first + i * forward.stride
        frequency = min(index, SIZE - index)
        # The edit adds: frequency *= frequency
        own[i] = own[i] / (SIZE * (1 + frequency))
    inverse.execute(own, shared)
    for i in range(PER_THREAD):
        signal[first + i * forward.stride] = own[i]


noise = np.random.default_rng(1).standard_normal((SIGNALS, 2 * SIZE), np.float32)
signals = cuda.to_device(noise.view(np.complex64))
smooth[SIGNALS, forward.block_dim, 0, forward.shared_memory_size](signals)
np.save("result.npy", signals.copy_to_host())
