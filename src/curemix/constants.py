"""The constants that change an estimate, an interval or a verdict, each with its reason.

Limits on input, numerical tolerances and the thresholds of warnings stand beside the code that
applies them.
"""

# --- The unseen tail: its prior, and how the events bear on it

# The size of the sample from the posterior.
POSTERIOR_DRAWS = 1000
# The tail's prior mean and SD for the log cumulative hazard of the uncured by the end of follow-up.
TAIL_PRIOR_LOG_HAZARD = (0.2, 1.2)
# The tail's prior mean and SD for the log of the latency's shape.
TAIL_PRIOR_LOG_SHAPE = (0.0, 2.0)
# The prior probability that nobody is cured.
PRIOR_OF_NO_CURE = 0.25
# The prior probability that events stop altogether at some time after follow-up.
PRIOR_OF_EVENTS_STOPPING = 0.1
# No curve is exact. This is the SD of its error in log hazard, in each cell of the life table.
TAIL_MISFIT_SD = 0.15
# The SD of a curve's error in log hazard after the end of follow-up.
TAIL_EXTRAPOLATION_SD = 0.3
# Cells count in full once this share of the events have come, and earlier ones in proportion,
# since it is the late events that speak of the tail.
TAIL_EARLY_SHARE = 0.4
# The life table has this many edges at equally spaced quantiles of the event times.
QUANTILE_EDGES = 20
# It has this many more among the last events, spaced geometrically, since they shape the tail.
LATE_EVENT_EDGES = 14
# It has this many more at equally spaced times, so that a long plateau has cells too.
EVEN_TIME_EDGES = 10
# The covariates' evidence on the tail is taken from a subsample of about this many rows. A fault
# in the formula gains with every row, so more would only find smaller faults.
TAIL_EVIDENCE_ROWS = 1500
# That subsample has at least this many rows for each column.
TAIL_EVIDENCE_ROWS_PER_COLUMN = 100
# The covariates' profile likelihood for the cure fraction is tempered by this power.
TAIL_EVIDENCE_POWER = 0.5
# Its weight in a mixture with a flat likelihood, which takes over where the two conflict.
TAIL_EVIDENCE_WEIGHT = 0.8
# The covariates' evidence is skipped if unseen events could add under this share of those seen.
TAIL_EVIDENCE_LEAST_DOUBT = 0.05
# A departure from the model that shows in the late events is taken to be this many times as large
# in the tail. It was set on simulated trials whose latency formula lacks a delay.
TAIL_DEPARTURE_GROWTH = 3.0
# That departure is estimated only for an incidence of up to this many columns.
TAIL_DEPARTURE_COLUMNS = 30
# The prior SD of the log of a stratum's last cumulative hazard about `Hold.reached`, relative to
# the other strata. It decides how strata share the cure fraction when follow-up is short.
STRATUM_TAIL_PRIOR_SD = 0.15
# The SD of that prior mean's own error, which widens the intervals for differences among strata.
STRATUM_TAIL_ERROR_SD = 0.5

# --- The verdict on follow-up

# Each cohort is followed this many times as long as the next.
COHORT_FOLLOW_UP_RATIO = 1.5
# A cohort has at least this many subjects, so that its life table says something.
COHORT_FEWEST_SUBJECTS = 30
# Cohorts are found on at most this many rows, evenly spread by their times.
COHORT_SEARCH_ROWS = 4000
# With fewer rows than this for each column, the regression that finds cohorts would overfit.
COHORT_ROWS_PER_COLUMN = 5
# There are at most this many cohorts, which span a 17-fold range in the length of follow-up.
MOST_COHORTS = 8
# A difference in the cure fraction that is too small to change a conclusion.
NEGLIGIBLE_CURE_DIFFERENCE = 0.05
# This share of the events, the last ones, count as late. The plateau is sought after they begin.
LATE_EVENT_SHARE = 0.3
# Follow-up is too short if it may have missed this share as many events again. Where events are
# rare that matters, even though it moves the cure fraction by little.
NEGLIGIBLE_UNSEEN_EVENT_SHARE = 0.25

# --- Tied times

# Rounding is ignored if half a step is less than this many standard deviations of log time, as with
# whole days. A density then gives the same answers as the steps' probabilities, as R reports them.
NEGLIGIBLE_ROUNDING = 0.025
# Events at time 0 get a point mass if they are over this many times the number that the next two
# steps predict, which no smooth density gives.
HEAPING_AT_ZERO_RATIO = 2.5
# The data rule out a way of rounding whose log-likelihood is this far below another's. That is a
# likelihood ratio of 20, or strong evidence by Kass and Raftery (1995).
ROUNDING_EVIDENCE = 3.0
# The rows on which the ways of rounding are compared: enough to tell by, and quick to fit.
ROUNDING_ROWS = 5000

# --- Intervals and forecasts

# When normal draws put survival this many standard errors from its linear approximation, the delta
# method no longer agrees with the draws.
DELTA_METHOD_GAP = 0.25
# At this many, normal draws are of no use even under a stated tail.
NORMAL_DRAWS_GAP = 1.0
# Multiples of follow-up at which a family's own tail is probed for that gap.
PROBED_FOLLOW_UP_MULTIPLES = (1.5, 3.0, 10.0)
# This many of a step baseline's last edges rest on few subjects. Where a draw's survival would rise
# among them, the earlier edge wins.
SPARSE_LAST_EDGES = 5
# A subject's share of the tail is the model's own chance of a later event, plus this much of their
# hazard late in follow-up. It was set on simulated trials with right and wrong formulas.
LATE_HAZARD_WEIGHT = 0.3
# How many draws of the curves a forecast mixes.
FORECAST_DRAWS = 400
# Unless the tail is stated, every risk may be off by a common log-normal factor with this SD. In a
# large book chance is smaller than the error of a slightly wrong formula, which was 2% to 4%.
FORECAST_MODEL_ERROR = 0.02
# A mean is exact over all rows, but for speed its draws are taken over representative ones. These
# are the fewest and the most of them.
REPRESENTATIVE_ROWS = (50, 1000)

# --- Comparing and averaging models

# Models whose AIC or BIC differ by less than this are tied (Burnham and Anderson 2002).
CRITERION_TIE = 2.0
# A fit is flagged as nearly singular past this variance. Covariates and time are standardised, so
# a standard error of 10 says next to nothing.
SINGULAR_VARIANCE = 100.0
# It is flagged too below this eigenvalue, which two estimates that correlate at 0.999 have.
SINGULAR_EIGENVALUE = 1e-3
# Held-out scores that differ by at most this many standard errors tie: about a 5% two-sided test.
TIE_STANDARD_ERRORS = 2
# The least probability that a row is scored by, so that one surprise cannot decide a comparison.
LOG_SCORE_FLOOR = 1e-6
# Scoring stops where fewer than this share are uncensored, which caps a row's IPCW weight at 10.
LOG_SCORE_LEAST_UNCENSORED = 0.1

# --- Learners and penalties

# A Dirichlet prior credits each member with so many rows, which draws close rivals to equal weight.
STACKING_PRIOR_ROWS = 1.0
# A member of an ensemble with less weight than this is dropped, as not worth its time and space.
STACKING_LEAST_WEIGHT = 0.05
# The prior variance of the slope of a feature that is in a product: wide, so it is hardly shrunk.
MAIN_EFFECT_VARIANCE = 4.0
# The prior variance of a threshold's effect. It may separate a few rows, and must then stay finite.
THRESHOLD_VARIANCE = 1.0
# Kernel learners train on a sample of this many rows. Past it, the kernel's rank limits accuracy.
KERNEL_TRAINING_ROWS = 100_000
# The gain in log marginal likelihood that each feature's own length scale must bring.
LENGTH_SCALE_PRICE = 0.7
# Training by imputation averages over this many draws of who is uncured, in each round of EM.
IMPUTATION_DRAWS = 5
# A learner's constant and slope are calibrated on the held-out rows that judge it. As in AIC, each
# overstates its log-likelihood by 1.
CALIBRATION_OPTIMISM = 2
# A learner that is trained on the likelihood is cross-validated in this many folds.
LEARNER_FOLDS = 5
# One that is trained by imputation is cross-validated in this many.
IMPUTATION_FOLDS = 10
# With over twice this many rows, a learner's settings are tuned on a subsample of this size or
# more, and it is then trained on them all.
LEARNER_TUNING_ROWS = 3000
# A learned latency needs at least this many events to validate on.
FEWEST_TIMING_EVENTS = 10
# A Dirichlet prior credits each averaged hazard with this many rows, which keeps the weights equal
# unless the data differ.
HAZARD_STACKING_PRIOR_ROWS = 2.0
# A learned latency's folds, above each number of rows. Large samples validate well on few folds.
TIMING_FOLDS = ((30_000, 2), (5000, 3), (0, 5))
# A smooth hazard's prior for each kind of variance counts as this many coefficients.
HAZARD_KIND_DF = 2.0
# The same for a covariate's own variance, about that of its kind.
HAZARD_TERM_DF = 4.0
# Laplace's approximation undersmooths, so each effective parameter counts a little over one.
HAZARD_DF_INFLATION = 1.4
# A learned latency cuts time into cells of about so many events, enough to estimate a hazard.
EVENTS_PER_TIME_CELL = 8
# The fewest and the most such cells. Fewer would blur the timing, and more would be slow.
TIME_CELL_RANGE = (8, 20)
# Of many rows, a penalty is tuned on a share that has at least this many.
PENALTY_TUNING_ROWS = 4000
# That share has at least this many events, and as many censored rows.
PENALTY_TUNING_EVENTS = 500
# It also has at least this many rows for each column.
PENALTY_TUNING_ROWS_PER_COLUMN = 20

# --- Net survival

# Pohar Perme's weights are exact at each entry and exit and at steps of this many years, and are
# straight between. That moves net survival by under 0.001, even among the oldest.
POHAR_PERME_STEP_YEARS = 0.5
# There is no estimate if nobody was at risk for more than this share of the time up to it. It is
# not 0, so that follow-up of 1,826 days reaches five years.
MOST_UNOBSERVED_SHARE = 0.01
# In a registry's table, a group with fewer deaths gets no cure model: about five a parameter.
FEWEST_DEATHS_IN_GROUP = 30

# --- What analyze chooses

# With fewer events for each coefficient, the regression is penalised. Vittinghoff and McCulloch
# (2007) found bias and poor coverage to be uncommon from five upwards.
EVENTS_PER_COEFFICIENT = 5
# With more rows, a single split ranks the models about as surely as cross-validation does.
MOST_ROWS_CROSS_VALIDATED = 3000
# Models are compared on a random subsample of this size at most, since more rows add only time.
MOST_ROWS_COMPARED = 30_000
# The default horizon comes no later than this share of the events, after which little changes.
HORIZON_SHARE_OF_EVENTS = 0.9
# At the default horizon this share must still be uncensored, or censoring weights grow large.
HORIZON_SHARE_FOLLOWED = 0.2
# Five folds are the usual compromise between bias and cost (Hastie et al., 2009, section 7.10).
ANALYSIS_FOLDS = 5
# Out of time, models are fitted to this share of the subjects, as they are in a single split.
OUT_OF_TIME_TRAINING_SHARE = 2 / 3
# A column whose rank correlation with the time is higher is taken for a copy of it. No real
# predictor of a survival time comes near.
LEAK_RANK_CORRELATION = 0.98
# Groups with no event betray a leak only if they would be expected to have this many, which chance
# alone all but rules out.
LEAK_EXPECTED_EVENTS = 15

# --- Effects that change with time

# The information per subject of the penalty that keeps the spline's slope up. It is stiff enough
# that the curves which predict are those that were fitted.
TVC_FLOOR_STIFFNESS = 10.0
# An excess hazard that was fitted as negative is predicted with this slope, which is next to none.
TVC_LEAST_EXCESS_SLOPE = 1e-3
