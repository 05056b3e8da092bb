"""What a family of your own is made of. `Density` documents the methods that it implements."""

from jaxsample.distributions.continuous import Family
from jaxsample.distributions.density import Density
from jaxsample.distributions.points import LogitPoint, LogPoint, Point
from jaxsample.numerics.arguments import as_parameter
from jaxsample.numerics.requirements import Requirement, finite, positive

__all__ = [
    "Density",
    "Family",
    "LogPoint",
    "LogitPoint",
    "Point",
    "Requirement",
    "as_parameter",
    "finite",
    "positive",
]
