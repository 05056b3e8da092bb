"""Exact sampling for JAX: truncated inverse-CDF, rejection, importance sampling and resampling."""

from jaxsample.distributions.beta import Beta
from jaxsample.distributions.cauchy import Cauchy
from jaxsample.distributions.counts.binomial import Binomial
from jaxsample.distributions.counts.geometric import Geometric
from jaxsample.distributions.counts.negative_binomial import NegativeBinomial2
from jaxsample.distributions.counts.poisson import Poisson
from jaxsample.distributions.exponential import Exponential
from jaxsample.distributions.extreme_value import Gumbel, Weibull
from jaxsample.distributions.fitted.log_density import LogDensity, from_log_density
from jaxsample.distributions.gamma import Gamma, InverseGamma
from jaxsample.distributions.interface import Distribution
from jaxsample.distributions.joint import Joint
from jaxsample.distributions.laplace import Laplace
from jaxsample.distributions.log_normal import LogNormal
from jaxsample.distributions.logistic import Logistic
from jaxsample.distributions.mixtures.mixture import Mixture
from jaxsample.distributions.multivariate import MultivariateNormal, MultivariateStudentT
from jaxsample.distributions.normal import Normal
from jaxsample.distributions.power_law import Pareto, PowerLaw
from jaxsample.distributions.student_t import StudentT
from jaxsample.distributions.tabular.broken_power_law import BrokenPowerLaw
from jaxsample.distributions.tabular.categorical import Categorical
from jaxsample.distributions.tabular.empirical import Empirical
from jaxsample.distributions.tabular.histogram import Histogram
from jaxsample.distributions.tabular.tabulated import Tabulated
from jaxsample.distributions.truncated import Truncated
from jaxsample.distributions.uniform import Uniform
from jaxsample.faults import SamplingError, SamplingWarning, Status, check
from jaxsample.interop import random
from jaxsample.interop.blackjax import resampling_fn
from jaxsample.interop.numpyro import to_numpyro
from jaxsample.samplers.boxes.distribution import TruncatedMultivariateNormal
from jaxsample.samplers.chunks import Chunks, in_chunks
from jaxsample.samplers.draws import Draws
from jaxsample.samplers.estimates import Estimate
from jaxsample.samplers.fitting import FittedProposal, fit_proposal
from jaxsample.samplers.importance import importance_sample
from jaxsample.samplers.rare_events import RareEvent, rare_event
from jaxsample.samplers.rejection import rejection_batch, rejection_sample
from jaxsample.samplers.resampling import Resampled, resample
from jaxsample.samplers.weighted import Weighted
from jaxsample.truncation import truncate

__all__ = [
    "Beta",
    "Binomial",
    "BrokenPowerLaw",
    "Categorical",
    "Cauchy",
    "Chunks",
    "Distribution",
    "Draws",
    "Empirical",
    "Estimate",
    "Exponential",
    "FittedProposal",
    "Gamma",
    "Geometric",
    "Gumbel",
    "Histogram",
    "InverseGamma",
    "Joint",
    "Laplace",
    "LogDensity",
    "LogNormal",
    "Logistic",
    "Mixture",
    "MultivariateNormal",
    "MultivariateStudentT",
    "NegativeBinomial2",
    "Normal",
    "Pareto",
    "Poisson",
    "PowerLaw",
    "RareEvent",
    "Resampled",
    "SamplingError",
    "SamplingWarning",
    "Status",
    "StudentT",
    "Tabulated",
    "Truncated",
    "TruncatedMultivariateNormal",
    "Uniform",
    "Weibull",
    "Weighted",
    "check",
    "fit_proposal",
    "from_log_density",
    "importance_sample",
    "in_chunks",
    "random",
    "rare_event",
    "rejection_batch",
    "rejection_sample",
    "resample",
    "resampling_fn",
    "to_numpyro",
    "truncate",
]
