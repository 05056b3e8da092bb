"""The words for a density that could not be fitted."""

import numpy as np

from jaxsample.distributions.fitted.layout import Report, Verdict
from jaxsample.distributions.fitted.search import PEAKS
from jaxsample.faults import BadValueError, SamplingError
from jaxsample.numerics.arguments import at_index, first_false

_MISSED = "the u-error is {u_error:.2g}, over the limit of {limit:.2g}"
_ADVICE = {
    Verdict.NAN: (
        "log_density is NaN at x={place}: return -inf where the density is zero, "
        "or set low and high to leave it out"
    ),
    Verdict.INFINITE: (
        "log_density is +inf at x={place}: if that is an integrable pole, give it in modes or as a bound"
    ),
    Verdict.EMPTY: (
        "log_density is -inf wherever it was read: if its support is narrow, set low and high around it, "
        "or give a place inside it in modes"
    ),
    Verdict.IMPROPER: (
        "the density is improper, since its integral diverges toward x={place}: "
        "correct log_density, or set a bound short of there"
    ),
    Verdict.CROWDED: f"the density has {PEAKS} or more narrow peaks, too many to find: give them in modes",
    Verdict.TOO_HEAVY: (
        _MISSED + ", since the tail toward x={place} holds mass past where {dtype} can follow the density: "
        "set a finite bound there, or sample log |x|"
    ),
    Verdict.TOO_NARROW: (
        _MISSED
        + ", since near x={place} the density changes faster than {dtype} can follow: give a pole there "
        "in modes, measure x from that place, or enable x64"
    ),
    Verdict.NOISY: (
        _MISSED
        + ", since log_density is rough throughout, as near x={place}. That is its own rounding if it "
        "sums large terms (it is {value:.6g} at the peak): compute it as a difference from its value there, "
        "enable x64, or raise max_u_error. If it oscillates or jumps, raise max_panels from {panels}"
    ),
    Verdict.UNRESOLVED: (
        _MISSED + ", mostly near x={place}: give its jumps in jumps and its peaks or poles in modes, "
        "or raise max_panels from {panels}, or max_u_error"
    ),
}


def raise_for(report: Report, limit: float, panels: int) -> None:
    """For a report on the host."""
    verdicts = np.asarray(report.verdict)[..., 0]
    if verdicts.any():
        index = first_false(verdicts == Verdict.OK)
        own = {name: np.asarray(leaf)[index][0] for name, leaf in report._asdict().items()}
        verdict = Verdict(own["verdict"])
        advice = _ADVICE[verdict].format(
            **own | {"place": str(own["place"])}, limit=limit, panels=panels, dtype=own["place"].dtype
        )
        error = BadValueError if verdict <= Verdict.IMPROPER else SamplingError
        raise error(advice + (f" (the density{at_index(index)})" if index else ""), report)
