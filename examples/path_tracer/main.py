"""A path tracer with C++ vectors, whose cuRAND states stay in an array between launches.

It writes picture.ppm into the current folder.
"""

import copy
import importlib
import math
import os
from pathlib import Path

import numpy as np

import numba_lto

numba_lto.enable()
# Set EXAMPLE_HOST=numba_cuda_mlir.cuda for the other host.
cuda = importlib.import_module(os.environ.get("EXAMPLE_HOST", "numba.cuda"))
WIDTH, HEIGHT, PASSES, SAMPLES, BOUNCES = 384, 256, 4, 16, 8
NEAR, FAR = np.float32([1e-3, 1e9])

scene = numba_lto.Header(Path(__file__).with_name("scene.cuh"))
Vec, Ball, State = map(scene.type, ["Vec", "Ball", "curandStatePhilox4_32_10"])
dot, unit = scene.function("dot"), scene.function("unit")
curand_init, uniform, normal = map(
    scene.function, ["curand_init", "curand_uniform", "curand_normal"]
)


@cuda.jit(device=True)
def nearest(balls, origin, direction):
    """Return the index of the first ball that a ray meets, or -1, and the distance to it."""
    found, distance = -1, FAR
    for index in range(len(balls)):
        ball = balls[index]
        offset = ball.centre - origin
        middle = dot(offset, direction)
        depth = middle * middle - dot(offset, offset) + ball.radius * ball.radius
        entry = middle - math.sqrt(depth) if depth > 0 else FAR
        if entry > NEAR and entry < distance:
            found, distance = index, entry
    return found, distance


@cuda.jit(device=True)
def trace(balls, direction, state):
    """Return the light that comes to the camera from a direction."""
    origin, share = Vec(0, 0, 0), Vec(1, 1, 1)
    for _ in range(BOUNCES):
        index, distance = nearest(balls, origin, direction)
        if index < 0:
            return share * (Vec(0.75, 0.85, 1) - Vec(0.25, 0.15, 0) * direction.y)
        ball = balls[index]
        origin += direction * distance
        outward = unit(origin - ball.centre)
        if ball.is_mirror:
            direction -= (outward + outward) * dot(direction, outward)
        else:
            direction = unit(outward + unit(Vec(normal(state), normal(state), normal(state))))
        share *= ball.colour
    return Vec(0, 0, 0)


@cuda.jit
def render(ball_records, state_records, pixel_records, is_first):
    """Add SAMPLES rays to each pixel."""
    column, row = cuda.grid(2)
    pixel = row * WIDTH + column
    balls, states = numba_lto.view(ball_records, Ball), numba_lto.view(state_records, State)
    state, light = State(), Vec(0, 0, 0)
    if is_first:
        curand_init(7, pixel, 0, state)
    else:
        state = copy.copy(states[pixel])  # a copy is in registers, and so faster than the element
    for _ in range(SAMPLES):
        x = np.float32(column - WIDTH // 2) + uniform(state)
        y = np.float32(HEIGHT // 2 - row) - uniform(state)
        light += trace(balls, unit(Vec(x, y, -HEIGHT)), state)
    numba_lto.view(pixel_records, Vec)[pixel] += light
    states[pixel] = state


def make_balls():
    ground = (0, -101, -4), 100, (0.5, 0.5, 0.5), False
    red = (-1.1, 0, -4.5), 1, (0.8, 0.2, 0.2), False
    mirror = (1.1, 0, -4.5), 1, (0.9, 0.9, 0.6), True
    return np.array([ground, red, mirror], Ball.dtype)


def with_numpy(balls, rays=160_000):
    """Return the mean colour of the picture, from the same model with NumPy's random numbers."""

    def units(vectors):
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    generator = np.random.default_rng(0)
    centres, colours = (np.array(balls[name].tolist()) for name in ("centre", "colour"))
    on_screen = generator.uniform(-0.5, 0.5, (rays, 2)) * (WIDTH, HEIGHT)
    direction = units(np.column_stack([on_screen, np.full(rays, -HEIGHT)]))
    origin, share, light = np.zeros((rays, 3)), np.ones((rays, 3)), np.zeros(3)
    for _ in range(BOUNCES):
        offset = centres - origin[:, None]
        middle = (offset * direction[:, None]).sum(axis=2)
        depth = middle**2 - (offset**2).sum(axis=2) + balls["radius"] ** 2
        entry = middle - np.sqrt(abs(depth))
        entry[(depth <= 0) | (entry <= NEAR)] = np.inf
        hits = np.isfinite(entry).any(axis=1)
        sky = (0.75, 0.85, 1) - direction[:, 1:2] * (0.25, 0.15, 0)
        light += (share * sky)[~hits].sum(axis=0)
        origin, direction, share, entry = (each[hits] for each in (origin, direction, share, entry))
        index = entry.argmin(axis=1)
        origin = origin + direction * entry.min(axis=1, keepdims=True)
        outward = units(origin - centres[index])
        mirrored = direction - 2 * outward * (direction * outward).sum(axis=1, keepdims=True)
        scattered = units(outward + units(generator.normal(size=origin.shape)))
        direction = np.where(balls["is_mirror"][index, None], mirrored, scattered)
        share = share * colours[index]
    return light / rays


def main():
    balls = make_balls()
    arrays = balls, np.zeros(WIDTH * HEIGHT, State.dtype), np.zeros(WIDTH * HEIGHT, Vec.dtype)
    if not cuda.is_available():
        built = numba_lto.build(render, (*arrays, True), "sm_90")
        print(f"No GPU here, so nothing was launched. Built a cubin of {len(built.cubin)} bytes.")
        return
    on_device, sums = [cuda.to_device(array) for array in arrays], []
    for number in range(PASSES):
        render[(WIDTH // 16, HEIGHT // 8), (16, 8)](*on_device, number == 0)
        sums.append(on_device[2].copy_to_host().view(np.float32).reshape(HEIGHT, WIDTH, 3))
    picture = sums[-1] / (PASSES * SAMPLES)
    pixels = (255 * picture.clip(0, 1) ** (1 / 2.2)).astype(np.uint8)
    Path("picture.ppm").write_bytes(b"P6 %d %d 255\n" % (WIDTH, HEIGHT) + pixels.tobytes())
    np.testing.assert_allclose(picture.mean(axis=(0, 1)), with_numpy(balls), rtol=0.01)
    # Each pass goes on from the states that the one before it left, so no two add the same light.
    first, second, third = np.diff(sums, axis=0)
    assert abs(first - second).mean() > 0.01 and abs(second - third).mean() > 0.01
    print("Wrote picture.ppm, and its mean colour matches NumPy.")


if __name__ == "__main__":
    main()
    print(numba_lto.stats())
