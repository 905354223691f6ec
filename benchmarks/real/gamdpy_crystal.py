"""gamdpy: molecular dynamics of a crystal, with a pair potential of the user's own."""

import gamdpy as gp
import numpy as np
from numba import float32


def soft_spheres(distance, parameters):
    """Return the energy, minus its slope over the distance, and its curvature."""
    energy = parameters[1] * (parameters[0] / distance) ** 12
    # The edit adds: energy *= float32(1.25)
    return energy, float32(12) * energy / distance**2, float32(156) * energy / distance**2


np.random.seed(1)
atoms = gp.Configuration(D=3)
atoms.make_lattice(gp.unit_cells.FCC, cells=[6, 6, 6], rho=1.1)
atoms["m"] = 1.0
atoms.randomize_velocities(temperature=0.5, seed=1)
potential = gp.apply_shifted_potential_cutoff(soft_spheres)
pairs = gp.PairPotential(potential, params=[1.0, 1.0, 2.0], max_num_nbs=200)
thermostat = gp.integrators.NVT(temperature=0.5, tau=0.2, dt=0.004)
actions = [gp.TrajectorySaver(), gp.ScalarSaver(8), gp.MomentumReset(16)]
simulation = gp.Simulation(atoms, pairs, thermostat, actions, 2, 32, storage="memory")
simulation.run(verbose=False)
np.save("result.npy", atoms["v"])
