"""What the mixed workload's kernels must compute, in NumPy."""

import numpy as np

ENERGY_UNIT = 1.125


def philox_uniform(seed, streams):
    """The first number of each stream of Philox 4x32-10, in (0, 1)."""
    low = np.uint64(2**32 - 1)
    c = streams.astype(np.uint64)
    a = b = d = np.zeros_like(c)
    for turn in range(10):
        key = np.uint64(seed + turn * 0x9E3779B9) & low, np.uint64(turn * 0xBB67AE85) & low
        first, second = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b = (second >> np.uint64(32)) ^ b ^ key[0], second & low
        c, d = (first >> np.uint64(32)) ^ d ^ key[1], first & low
    return (a + 0.5) / 2**32


class State:
    """Particles near the points of a lattice, so that no force is huge."""

    def __init__(self, count, box, real):
        random, side = np.random.default_rng(0), int(np.ceil(count ** (1 / 3)))
        lattice = np.indices((side,) * 3).reshape(3, -1).T[:count]
        position = (lattice + random.uniform(0.4, 0.6, (count, 3))) * box / side
        self.position = np.ascontiguousarray(position, real)
        self.velocity = random.normal(0.3, 1, (count, 3)).astype(real)
        self.mass = 1.0 + 0.375 * (np.arange(count) % 4)
        self.speed = np.linalg.norm(self.velocity, axis=1)
        self.box = box

    def thermalized(self):
        uniform = philox_uniform(7, np.arange(self.velocity.size)).reshape(-1, 3)
        return np.sqrt(12 * ENERGY_UNIT / self.mass)[:, None] * (uniform - 0.5)

    def damped(self):
        friction = np.exp(-self.speed)[:, None]
        return friction * self.velocity + (1 - friction) * self.thermalized()

    def limited(self):
        return self.velocity / np.maximum(1, self.mass * self.speed)[:, None]

    def acceleration(self, potential, cutoff):
        d = self.position[:, None].astype(float) - self.position
        d -= self.box * np.round(d / self.box)
        r = np.linalg.norm(d, axis=2)
        i, j = np.nonzero((r > 0) & (r < cutoff))
        r = r[i, j]
        force = {
            "lennard_jones": 2 * (2 * r**-13 - r**-7),
            "morse": 2 * (np.exp(4 * (1 - r)) - np.exp(2 * (1 - r))),
            "yukawa": np.exp(-2 * r) * (1 + 2 * r) / r**2,
        }[potential]
        scale = ENERGY_UNIT * force / r * (1 - (r / cutoff) ** 2) ** 2 / self.mass[i]
        total = np.zeros(self.position.shape)
        np.add.at(total, i, scale[:, None] * d[i, j])
        return total

    def mean(self, observable):
        values = {
            "kinetic_energy": self.speed**2 / 2,
            "momentum": self.velocity[:, 0],
            "angular_momentum": np.cross(self.position, self.velocity)[:, 2],
        }[observable]
        return np.array([np.mean(self.mass * values) / ENERGY_UNIT])

    def scattered(self):
        phases = 2 * np.pi * self.position[..., None].astype(float) / self.box * np.arange(1, 5)
        return ENERGY_UNIT * self.mass * (abs(np.exp(1j * phases).sum(axis=2)) ** 2).sum(axis=1)

    def density(self, cells):
        distance = self.position[:, :2, None] * (cells / self.box) - np.arange(cells)
        weights = np.maximum(0, 1 - abs((distance + cells / 2) % cells - cells / 2))
        return np.einsum("p,px,py->xy", self.mass, weights[:, 0], weights[:, 1])
