"""Built-in and user-defined Lightning callbacks in a training run."""

import json
import signal

import pytest
import pytorch_lightning as pl
import torch

import lab
from lab.config.request import parse_request
from lab.errors import InputError, Interrupted
from lab.training.monitor import TrainingMonitor
from tests.support.logged_points import read_csv_points, read_tensorboard_points
from tests.support.runs import TINY_SETTINGS, load_result_json, load_weights, run_lab

QUICK_ARGUMENTS = "task=recall", "precision=32", "trainer.log_every=2", "trainer.evaluations=3"
IMPORTS_SOURCE = "import torch\nimport pytorch_lightning as pl\n"

NOISE_CALLBACK_SOURCE = f"""{IMPORTS_SOURCE}
class Noise(pl.Callback):
    def __init__(self, std: float = 0.1):
        self.std = std

    def on_before_optimizer_step(self, trainer, module, optimizer):
        for weight in module.parameters():
            weight.grad += self.std * torch.randn_like(weight)

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self.log("global_step", trainer.global_step)
        self.log_dict({{"batch_idx": batch_idx, "loss/val": 0.0}})

    def on_validation_end(self, trainer, module):
        seen = trainer.callback_metrics["val_loss"]
        trainer.logger.log_metrics({{"seen": seen}}, trainer.global_step)
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "noise.py").write_text(NOISE_CALLBACK_SOURCE)


def load_curves(run):
    return {k: dict(v) for k, v in json.loads((run / "history.json").read_text())["curves"].items()}


def assert_same_weights(run, other_run):
    torch.testing.assert_close(load_weights(run), load_weights(other_run), rtol=0, atol=0)


def interrupt_and_resume(monkeypatch, step, *arguments):
    update_train_seconds = TrainingMonitor._update_train_seconds

    def update_and_interrupt(monitor):
        update_train_seconds(monitor)
        if monitor.learner.step_count == step:
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(TrainingMonitor, "_update_train_seconds", update_and_interrupt)
        run_lab("resumed", *arguments)
    (run,) = run_lab("resumed", *arguments).run_directories
    assert "Resuming" in (run / "log.txt").read_text()
    return run


def test_observer_callbacks_log_without_changing_weights(capsys):
    observers = "callbacks=[lr_monitor,device_stats,model_summary,model_checkpoint]"
    checkpoint_arguments = (
        "callbacks.model_checkpoint.monitor=val_loss",
        "callbacks.model_checkpoint.save_top_k=2",
    )
    (baseline,) = run_lab("baseline", *QUICK_ARGUMENTS).run_directories
    (observed,) = run_lab(
        "observed", *QUICK_ARGUMENTS, observers, *checkpoint_arguments, "logger=csv"
    ).run_directories
    assert observed.parts[1:] == baseline.parts[1:]
    assert_same_weights(baseline, observed)
    curves = load_curves(observed)
    assert curves["lr-AdamW/pg1"] == pytest.approx(curves["learning_rate"] | {0: 0})
    assert any("cpu_percent" in tag for tag in curves)
    assert read_tensorboard_points(observed) == read_csv_points(observed / "csv")
    assert "Trainable params" in (observed / "log.txt").read_text()
    assert len(list(observed.glob("checkpoints/*.ckpt"))) == 2
    assert run_lab("baseline", *QUICK_ARGUMENTS, "callbacks=lr_monitor").run_directories == [
        baseline
    ]
    assert "lr_monitor can watch only runs that train now" in capsys.readouterr().out


@pytest.mark.parametrize("step", [3, 6])
def test_callback_logs_and_step_counters_survive_resume(step, monkeypatch):
    arguments = *QUICK_ARGUMENTS, "callbacks=noise.py", "logger=csv"
    (uninterrupted,) = run_lab("uninterrupted", *arguments).run_directories
    resumed = interrupt_and_resume(monkeypatch, step, *arguments)
    assert_same_weights(uninterrupted, resumed)
    for run in (uninterrupted, resumed):
        curves = load_curves(run)
        assert curves["global_step"] == {step: step for step in (1, 2, 4, 6)}
        assert curves["batch_idx"] == {step: step - 1 for step in (1, 2, 4, 6)}
        assert list(curves["seen"]) == [2, 4, 6]
        assert curves["seen"][4] == pytest.approx(curves["loss/val"][4])
        assert read_tensorboard_points(run) == read_csv_points(run / "csv")


def test_result_affecting_callback_is_part_of_run_identity(tmp_path):
    def train_run(*arguments):
        return run_lab("out", *QUICK_ARGUMENTS, *arguments).run_directories[0]

    baseline, noisy = train_run(), train_run("callbacks=noise.py")
    assert load_result_json(baseline)["val_loss"] != load_result_json(noisy)["val_loss"]
    assert train_run("callbacks.x._target_=noise.Noise", "callbacks.x.std=0.1") == noisy
    assert train_run("callbacks=[lr_monitor,noise.py]") == noisy
    zero_noise = train_run("callbacks=noise.py", "callbacks.std=0")
    assert_same_weights(zero_noise, baseline)
    (tmp_path / "noise.py").write_text(NOISE_CALLBACK_SOURCE.replace("+=", "-="))
    edited = train_run("callbacks=noise.py")
    assert len({baseline, noisy, zero_noise, edited}) == 4
    assert edited.parent == noisy.parent
    lab.load(edited)  # loading a run does not need the callback's source


def test_callbacks_and_their_arguments_can_be_axes(tmp_path):
    (tmp_path / "studies").mkdir()
    (tmp_path / "studies/sibling.py").write_text(NOISE_CALLBACK_SOURCE)
    (tmp_path / "studies/with.yaml").write_text("callbacks: [none, sibling.py]")
    (tmp_path / "studies/all.yaml").write_text("callbacks: [lr_monitor, sibling.Noise]")
    assert len(parse_request(["experiment=studies/with.yaml"]).variant_specs) == 2
    assert (
        len(parse_request(["experiment=studies/all.yaml"]).variant_specs[0].config.integrations)
        == 2
    )
    specs = parse_request(["callbacks=none,noise.py", "callbacks.std=1,2"]).variant_specs
    records = [spec.config.callbacks.partition("@")[0] for spec in specs]
    assert records == ["", "Noise(std=1)", "Noise(std=2)"]


def test_notebook_callback_can_set_learning_rate():
    class ZeroLearningRate(pl.Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            assert batch.tokens.shape == (8, 16)
            for group in trainer.optimizers[0].param_groups:
                group["lr"] = 0.0

    run = lab.train(*QUICK_ARGUMENTS, **TINY_SETTINGS, callbacks=[ZeroLearningRate], quiet=True)
    torch.testing.assert_close(
        run.model.state_dict(), lab.build(*QUICK_ARGUMENTS, **TINY_SETTINGS).state_dict()
    )


def test_early_stopped_run_does_not_continue_on_resume():
    arguments = (
        *QUICK_ARGUMENTS,
        "callbacks=early_stopping",
        "callbacks.patience=1",
        "callbacks.min_delta=9",
    )
    (run,) = run_lab("out", *arguments).run_directories
    result = load_result_json(run)
    assert result["steps"] == torch.load(run / "last.ckpt")["global_step"] == 4
    assert load_curves(run)["loss/val"][4] == result["val_loss"]
    (run / "result.json").unlink()
    assert run_lab("out", *arguments).run_directories == [run]
    assert (load_result_json(run)["steps"], load_result_json(run)["val_loss"]) == (
        4,
        result["val_loss"],
    )


def test_ema_weights_are_evaluated_and_saved(monkeypatch):
    base_arguments = *QUICK_ARGUMENTS, "schedule=constant", "warmup=0"
    first, second = (
        load_weights(run_lab("out", *base_arguments, f"steps={n}").run_directories[0])
        for n in (1, 2)
    )
    arguments = *base_arguments, "steps=2", "callbacks=ema", "callbacks.decay=0.75"
    (run,) = run_lab("out", *arguments).run_directories
    torch.testing.assert_close(
        load_weights(run), {k: first[k].lerp(second[k], 0.25) for k in first}
    )
    resumed = interrupt_and_resume(monkeypatch, 1, *arguments)
    assert_same_weights(run, resumed)
    (run / "result.json").unlink()
    run_lab("out", *arguments)
    assert load_result_json(run)["val_loss"] == load_result_json(resumed)["val_loss"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("callbacks=lr_monitor,device_stats", r"callbacks=\[A,B\]"),
        ("callbacks=StochasticWeightAveraging", "depends on epochs"),
        ("callbacks=GradientAccumulationScheduler", "automatic optimization"),
        ("callbacks=rich_progress_bar", "one progress bar"),
        ("callbacks=lr_monitor callbacks.logging_interval=epoch", "depends on epochs"),
        ("callbacks=model_checkpoint callbacks.every_n_epochs=2", "depends on epochs"),
        ("callbacks=early_stopping callbacks.monitor=val/acc", "Nothing logs"),
        ("callbacks=early_stopping callbacks.mode=least", "`mode` can be"),
        ("callbacks=EarlyStopping", "callbacks.monitor=VALUE"),
        ("callbacks=ema trainer.devices=2 trainer.strategy=fsdp", "sharded"),
        ("callbacks=noise.py callbacks.sdt=1", "Did you mean 'callbacks.std'"),
        ("callbacks=noise.py callbacks.std=[1,2]", "To sweep it"),
        ("callbacks=odd.py", "defines 3 subclasses"),
        ("callbacks=odd.py:Epochs", "line 3: `on_train_epoch_end` cannot work"),
        ("callbacks=odd.Batches", "on_validation_batch_end"),
        ("callbacks=odd.Tests", "no hook that training calls"),
        ("callbacks=short.py", r"Write on_train_start\(self, trainer, pl_module\)"),
        ("callbacks=absent.py", "Cannot read"),
        ("callbacks.x._target_=lightning.pytorch.callbacks.EarlyStopping", "write pytorch_light"),
    ],
)
def test_unsupported_callback_raises_input_error(arguments, message, tmp_path):
    hooks = {"Epochs": "train_epoch_end", "Batches": "validation_batch_end", "Tests": "test_end"}
    classes = (f"class {n}(pl.Callback):\n  def on_{h}(self, *_): ...\n" for n, h in hooks.items())
    (tmp_path / "odd.py").write_text(IMPORTS_SOURCE + "".join(classes))
    short = "class Short(pl.Callback):\n  def on_train_start(self): ..."
    (tmp_path / "short.py").write_text(IMPORTS_SOURCE + short)
    with pytest.raises(InputError, match=message):
        run_lab("out", *arguments.split())
    assert not (tmp_path / "out").exists()
