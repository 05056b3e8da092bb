"""Photons from a tabulated X-ray spectrum: a continuum over 18 decades of flux, with an iron line."""

import jax
import numpy as np
from scipy import integrate

import jaxsample as js


def flux(energy):
    line = 0.02 * np.exp(-(((energy - 6.4) / 0.1) ** 2) / 2)
    return energy**-1.7 * np.exp(-energy / 30) + line


def photons_between(low, high):
    return integrate.quad(flux, low, high, points=[6.4] if low < 6.4 < high else None, epsabs=0)[0]


if __name__ == "__main__":
    energies = np.union1d(np.geomspace(0.1, 800, 2000), np.linspace(5.8, 7, 400))  # keV
    spectrum = js.Tabulated(energies, flux(energies), interpolation="loglog")

    detected = js.truncate(spectrum, 2, 10).sample(jax.random.key(0), 4 * 10**6)
    in_line = np.mean((detected > 6.1) & (detected < 6.7))
    print(f"share in the line {in_line:.6f}, truth {photons_between(6.1, 6.7) / photons_between(2, 10):.6f}")
    hardest = photons_between(600, 800) / photons_between(0.1, 800)
    print(f"share over 600 keV {spectrum.ccdf(600):.4e}, truth {hardest:.4e}")
