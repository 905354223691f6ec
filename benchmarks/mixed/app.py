"""The mixed workload: a particle code with 13 kernels, each for float32 and float64."""

import math
from pathlib import Path

import expected
import numpy as np
from extensions import cuda, fma, length, periodic

HERE = Path(__file__).parent
COUNT, BOX, CUTOFF, CELLS = 1024, 12.0, 2.5, 16


@cuda.jit(device=True)
def mass(i):
    return 1.0 + 0.375 * (i % 4)


@cuda.jit(device=True)
def separation(position, i, j, axis):
    d = position[i, axis] - position[j, axis]
    return d - BOX * math.floor(d / BOX + 0.5)


@cuda.jit(device=True)
def kinetic_energy(position, velocity, i):
    return 0.5 * mass(i) * (velocity[i, 0] ** 2 + velocity[i, 1] ** 2 + velocity[i, 2] ** 2)


@cuda.jit(device=True)
def momentum(position, velocity, i):
    return mass(i) * velocity[i, 0]


@cuda.jit(device=True)
def angular_momentum(position, velocity, i):
    return mass(i) * (position[i, 0] * velocity[i, 1] - position[i, 1] * velocity[i, 0])


@cuda.jit
def kick(acceleration, step, velocity):
    i = cuda.grid(1)
    for axis in range(3):
        velocity[i, axis] = fma(acceleration[i, axis], step, velocity[i, axis])


@cuda.jit
def drift(velocity, step, position):
    i = cuda.grid(1)
    for axis in range(3):
        position[i, axis] = periodic(position[i, axis] + step * velocity[i, axis], BOX)


@cuda.jit
def limit_momentum(limit, velocity):
    i = cuda.grid(1)
    size = mass(i) * length(velocity[i, 0], velocity[i, 1], velocity[i, 2])
    if size > limit:
        for axis in range(3):
            velocity[i, axis] *= limit / size


@cuda.jit
def deposit_mass(position, density):
    i = cuda.grid(1)
    x = periodic(position[i, 0], BOX) * CELLS / BOX
    y = periodic(position[i, 1], BOX) * CELLS / BOX
    left, below = int(x), int(y)
    for column in range(left, left + 2):
        for row in range(below, below + 2):
            share = (1 - abs(x - column)) * (1 - abs(y - row))
            cuda.atomic.add(density, (column % CELLS, row % CELLS), mass(i) * share)


def declare(name, source, real):
    dtype = real.__name__
    link = [str(HERE / source)]
    return cuda.declare_device(f"{name}_{dtype}", f"{dtype}({dtype}, int32)", link=link)


def make_thermostats(real):
    noise = declare("thermal_noise", "noise.cu", real)

    @cuda.jit(lto=True)
    def thermalize(temperature, velocity):
        i = cuda.grid(1)
        for axis in range(3):
            velocity[i, axis] = noise(real(temperature / mass(i)), np.int32(3 * i + axis))

    @cuda.jit(lto=True)
    def langevin(temperature, velocity):
        i = cuda.grid(1)
        friction = math.exp(-length(velocity[i, 0], velocity[i, 1], velocity[i, 2]))
        for axis in range(3):
            random = noise(real(temperature / mass(i)), np.int32(3 * i + axis))
            velocity[i, axis] = friction * velocity[i, axis] + (1 - friction) * random

    return thermalize, langevin


def make_pair_force(potential, real):
    force_over_distance = declare(potential, "potentials.cu", real)

    @cuda.jit(lto=True)
    def pair_force(position, acceleration):
        i = cuda.grid(1)
        for j in range(position.shape[0]):
            x = separation(position, i, j, 0)
            y = separation(position, i, j, 1)
            z = separation(position, i, j, 2)
            r2 = x * x + y * y + z * z
            if j != i and r2 < CUTOFF**2:
                fade = (1 - r2 / CUTOFF**2) ** 2
                scale = fade * force_over_distance(real(r2), np.int32(2)) / mass(i)
                acceleration[i, 0] += scale * x
                acceleration[i, 1] += scale * y
                acceleration[i, 2] += scale * z

    return pair_force


def make_average(observable, real):
    block_mean = declare("block_mean", "reduce.cu", real)

    @cuda.jit(lto=True)
    def average(position, velocity, total):
        share = block_mean(real(observable(position, velocity, cuda.grid(1))), np.int32(COUNT))
        if cuda.threadIdx.x == 0:
            cuda.atomic.add(total, 0, share)

    return average


def make_scattering(real):
    intensity = declare("intensity", "waves.cu", real)

    @cuda.jit(lto=True)
    def scatter(position, out):
        i = cuda.grid(1)
        for axis in range(3):
            phase = 2 * math.pi * position[i, axis] / BOX
            out[i] += mass(i) * intensity(real(phase), np.int32(4))

    return scatter


def launches_for(real):
    state = expected.State(COUNT, BOX, real)
    position, velocity = state.position, state.velocity
    zeros, step, one = np.zeros_like(velocity), real(0.01), real(1)
    thermalize, langevin = make_thermostats(real)
    yield thermalize, (one, zeros), state.thermalized()
    for potential in "lennard_jones", "morse", "yukawa":
        kernel = make_pair_force(potential, real)
        yield kernel, (position, zeros), state.acceleration(potential, CUTOFF)
    yield kick, (position, step, velocity), velocity + step * position
    yield limit_momentum, (one, velocity), state.limited()
    yield drift, (velocity, step, position), (position + step * velocity) % BOX
    yield langevin, (one, velocity), state.damped()
    for observable in kinetic_energy, momentum, angular_momentum:
        kernel = make_average(observable, real)
        yield kernel, (position, velocity, np.zeros(1, real)), state.mean(observable.__name__)
    yield make_scattering(real), (position, np.zeros(COUNT, real)), state.scattered()
    yield deposit_mass, (position, np.zeros((CELLS, CELLS), real)), state.density(CELLS)


def launches():
    return [*launches_for(np.float32), *launches_for(np.float64)]
