"""Why a run did not beat the unigram loss, from its result and its loss curves."""

from itertools import accumulate

import numpy as np

from lab.storage.schema import History, Result

LOSS_EXPLOSION_RATIO = 1.05  # of a loss to an earlier loss; above 1 to tolerate sampling noise
# A loss is still decreasing if its last quarter has this fraction of its total decrease,
MIN_LATE_DECREASE_FRACTION = 0.02
MIN_LATE_DECREASE = 1e-4  # and this many nats, which exceeds rounding error
MIN_VALIDATION_POINTS = 5  # with fewer, the noisier training curve is used
MIN_GENERALIZATION_GAP = 0.1  # nats of validation loss above the training loss
MIN_VALIDATION_INCREASE = 0.02  # nats above the minimum of the validation curve


def refine_status(result: Result, history: History) -> Result:
    """Replace the status `collapsed` with `overfit` or `undertrained` if the curves show either."""
    if result.status != "collapsed":
        return result
    if is_overfitting(result, history):
        return result.model_copy(update={"status": "overfit"})
    if result.val_loss < result.initial_loss and _is_still_learning(history):
        return result.model_copy(update={"status": "undertrained"})
    return result


def is_overfitting(result: Result, history: History) -> bool:
    """Whether the run fits repeated training data at the expense of its validation loss."""
    training_curve = history.curves.get("loss/train")
    if not (training_curve and can_overfit(result)):
        return False
    _, training_loss = training_curve[-1]
    if training_loss > min(result.val_loss, result.unigram_loss) - MIN_GENERALIZATION_GAP:
        return False
    losses = [loss for _, loss in _get_sampled_validation_curve(history)]
    has_increased = bool(losses) and losses[-1] > min(losses) + MIN_VALIDATION_INCREASE
    # With too few points to show an increase, a failure at a low training loss is the evidence.
    return has_increased or (result.status != "finished" and len(losses) < MIN_VALIDATION_POINTS)


def can_overfit(result: Result) -> bool:
    """Releases up to 0.2.0 omit `epochs`, so any of their runs may have repeated its data."""
    may_repeat_data = "epochs" not in result.model_fields_set or (result.epochs or 0) > 1
    return may_repeat_data and result.status != "diverged"


def _is_still_learning(history: History) -> bool:
    curve = _get_sampled_validation_curve(history)
    if len(curve) < MIN_VALIDATION_POINTS:
        curve = history.curves.get("loss/train", [])
    if len(curve) < 2:
        return False
    steps, losses = zip(*curve, strict=True)
    limits = (LOSS_EXPLOSION_RATIO * minimum for minimum in accumulate(losses, min))
    if any(loss > limit for loss, limit in zip(losses, limits, strict=True)):
        return False
    late_decrease = float(np.interp(0.75 * steps[-1], steps, losses)) - losses[-1]
    total_decrease = losses[0] - losses[-1]
    return late_decrease > max(MIN_LATE_DECREASE_FRACTION * total_decrease, MIN_LATE_DECREASE)


def _get_sampled_validation_curve(history: History) -> list[tuple[int, float]]:
    """Omit the last point: it covers the full split, so it is not comparable with the others."""
    return history.curves.get("loss/val", [])[:-1]
