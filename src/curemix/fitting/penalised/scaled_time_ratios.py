"""Time ratios, measured in units of the spread of log time.

With many columns, log time ratios of bounded size can pass through every event while the spread
shrinks to nothing, so the likelihood outruns any penalty on them. The penalty is therefore on each
slope times the precision 1/σ (Städler, Bühlmann and van de Geer, 2010). For the Weibull family
that product is the log hazard ratio, up to its sign.
"""

from dataclasses import replace

import numpy as np

from curemix.arrays import Floats
from curemix.core.jet import Jet
from curemix.fitting.newton import Quadratic
from curemix.fitting.surface import Surface


class InPrecisionUnits:
    """A surface whose last ``count`` latency slopes are times the precision, if it has one."""

    def __init__(self, surface: Surface, count: int) -> None:
        self.surface = surface
        # The shape's constant comes straight after the slopes; log precision is a multiple of it.
        self._shape = surface.slices[1].stop
        self._slopes = slice(self._shape - count, self._shape)
        self._power = float(surface.problem.baseline.log_precision([Jet(0.0), Jet(1.0)]).value)

    def precision(self, point: Floats) -> float:
        return float(np.exp(self._power * point[self._shape])) if self._power else 1.0

    def scaled(self, point: Floats, exponent: int = 1) -> Floats:
        """From the surface's own point to this one's; back again with an exponent of −1."""
        result = point.copy()
        result[self._slopes] *= np.float64(self.precision(point)) ** exponent
        return result

    def expand(self, point: Floats) -> Quadratic:
        if not self._power:
            return self.surface.expand(point)
        own, shape, slopes = self.scaled(point, -1), self._shape, self._slopes
        plain, precision = self.surface.expand(own), self.precision(point)
        drift = -self._power * own[slopes]  # of each slope, as the shape moves

        def chain(values: Floats) -> Floats:
            result = values.copy()
            result[shape] += drift @ values[slopes]
            result[slopes] /= precision
            return result

        gradient, information = chain(plain.gradient), chain(chain(plain.information).T)
        information[shape, slopes] += self._power * gradient[slopes]
        information[slopes, shape] += self._power * gradient[slopes]
        information[shape, shape] += self._power * drift @ plain.gradient[slopes]
        return replace(plain, gradient=gradient, information=information)

    def move(self, point: Floats, step: Floats) -> Floats:
        return self.surface.move(point, step)
