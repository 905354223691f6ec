"""FBPIC: a laser pulse enters a plasma that lies in a field of the user's own."""

import math

import numpy as np
from fbpic.lpa_utils.external_fields import ExternalField
from fbpic.lpa_utils.laser import GaussianLaser, add_laser_pulse
from fbpic.main import Simulation
from scipy.constants import c, e, m_e

CELLS, LENGTH, RADIUS = 256, 20e-6, 15e-6


def undulator(field, x, y, z, t, amplitude, period):
    phase = 2 * math.pi * z / period
    # The edit adds: phase += 0.5
    return field + amplitude * math.cos(phase)


np.random.seed(1)
boundaries = {"z": "open", "r": "reflective"}
step = LENGTH / CELLS / c
simulation = Simulation(CELLS, LENGTH, 32, RADIUS, 2, step, use_cuda=True, boundaries=boundaries)
simulation.add_new_species(-e, m_e, n=4e24, p_nz=2, p_nr=2, p_nt=4, p_zmin=10e-6, p_rmax=12e-6)
add_laser_pulse(simulation, GaussianLaser(a0=2.0, waist=5e-6, tau=10e-15, z0=10e-6))
simulation.external_fields = [ExternalField(undulator, "By", 2000.0, 5e-6)]
simulation.set_moving_window(v=c)
simulation.step(40, show_progress=False)
np.save("result.npy", simulation.fld.interp[0].Ez.real)
