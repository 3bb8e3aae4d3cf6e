"""What a fitted model holds."""

from typing import Any

import pandas as pd
from sklearn.exceptions import NotFittedError

from curemix.data.encoding import Encoder
from curemix.data.frames import array_width, as_frame
from curemix.errors import InputError
from curemix.fitting.result import Fit
from curemix.model.options import Options
from curemix.model.training_data import TrainingData


class State:
    """The four attributes that a fit sets, all at once. All else derives from them."""

    options_: Options
    encoder_: Encoder
    fit_: Fit
    data_: TrainingData

    def _require_fitted(self) -> None:
        if "fit_" not in vars(self):
            raise NotFittedError("This CureModel is not fitted yet. Call fit first.")

    def _new_rows(self, X: Any) -> pd.DataFrame:
        """X as a table for this fitted model. Arrays go by position, so their widths must agree."""
        self._require_fitted()
        frame = as_frame(X)
        width, expected = array_width(frame), self.data_.roles.array_width
        if width and expected and width != expected:
            raise InputError(f"X has {width:,} columns, but the model was fitted to {expected:,}.")
        return frame
