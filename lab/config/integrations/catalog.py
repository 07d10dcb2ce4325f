"""Lightning's loggers, callbacks and hooks, and which of them step-based training supports."""

from lab.errors import InputError

# These change no weights, so they are not part of a run's identity. Their subclasses may be.
OBSERVER_CALLBACKS = (
    "LearningRateMonitor",
    "DeviceStatsMonitor",
    "ModelCheckpoint",
    "ModelSummary",
    "RichModelSummary",
)
RESULT_AFFECTING_CALLBACKS = ("EarlyStopping", "EMAWeightAveraging", "WeightAveraging")
EPOCH_BASED_REASON = "it depends on epochs, and a run has only steps"
UNSUPPORTED_CALLBACKS = {
    **dict.fromkeys(
        ("ProgressBar", "TQDMProgressBar", "RichProgressBar"),
        "the lab draws one progress bar for all its runs. Remove it",
    ),
    **dict.fromkeys(
        ("BaseFinetuning", "BackboneFinetuning", "ModelPruning"), f"{EPOCH_BASED_REASON}. Remove it"
    ),
    "StochasticWeightAveraging": (
        f"{EPOCH_BASED_REASON}. Use callbacks=ema or callbacks=WeightAveraging"
    ),
    "GradientAccumulationScheduler": "it needs automatic optimization. Use accumulate=N",
    "LearningRateFinder": "it needs automatic optimization. Use tune=lr",
    "BatchSizeFinder": "variants must share their batches. Set batch_size",
    "Timer": "a run with a time limit is not reproducible. Set steps",
    "SpikeDetection": "it would crash a run that the lab records as failed. Remove it",
    "ThroughputMonitor": "it takes functions as arguments. Runs log throughput/tokens_per_second",
    "LambdaCallback": "it takes functions as arguments. Write a class, and pass callbacks=mine.py",
    "OnExceptionCheckpoint": "every run saves and resumes automatically. Remove it",
    "BasePredictionWriter": "the lab never calls `predict`. Use python -m lab.generate",
}
LIGHTNING_CLASS_NAMES = {
    "logger": (
        *("CSVLogger", "TensorBoardLogger", "WandbLogger"),
        *("MLFlowLogger", "CometLogger", "LitLogger"),
    ),
    "callbacks": (*OBSERVER_CALLBACKS, *RESULT_AFFECTING_CALLBACKS, *UNSUPPORTED_CALLBACKS),
}

VALIDATION_HOOKS = (
    *("on_validation_start", "on_validation_epoch_start"),
    *("on_validation_epoch_end", "on_validation_end"),
)
SUPPORTED_HOOKS = (
    *("setup", "teardown", "on_fit_start", "on_fit_end", "on_train_start", "on_train_end"),
    *("on_train_batch_start", "on_train_batch_end", "on_before_backward", "on_after_backward"),
    *("on_before_optimizer_step", "on_before_zero_grad", *VALIDATION_HOOKS),
    *("on_save_checkpoint", "on_load_checkpoint", "on_exception"),
)
UNSUPPORTED_HOOKS = {
    **dict.fromkeys(
        ("on_train_epoch_start", "on_train_epoch_end"),
        "a run has steps and no epochs. Use on_validation_end, on_train_start or on_train_end",
    ),
    **dict.fromkeys(
        ("on_validation_batch_start", "on_validation_batch_end"),
        "the lab validates outside Lightning's loop. Use on_validation_end",
    ),
}
MONITORABLE_METRICS = ("val_loss", "loss/val", "val/loss", "train_loss", "loss/train", "train/loss")


def reject_unsupported_callback(class_name: str) -> None:
    if class_name in UNSUPPORTED_CALLBACKS:
        raise InputError(f"{class_name} cannot work here: {UNSUPPORTED_CALLBACKS[class_name]}.")
