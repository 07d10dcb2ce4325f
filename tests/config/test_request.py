"""Validation of study requests."""

import pytest

from lab.config.request import parse_request


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("widht=64", "Did you mean 'width'"),
        ("norm=psot", "Did you mean 'post'"),
        ("norm=null", "Unknown norm 'null'"),
        ("-m norm=[]", "no values"),
        ("attention.windw=3", "attention.window"),
        ("attention=fast", "Choose from: "),
        ("-m attention=mamba,softmax", "Unknown attention 'mamba'"),
        ("attention=mine", "attention=mine.py"),
        ("norm=pré", "Did you mean 'pre'"),
        ("norm=rmsnorm", "normalizer=rmsnorm"),
        ("learning_rate=1", "Did you mean 'lr'"),
        ("quickstart", "experiment=quickstart"),
        ("--depth 2", "key=value"),
        ("-m seed=0-4", "range(3)"),
        ("margin=0.1", "Sweep a key"),
        ("ffn.name=gelu", "Unknown key"),
        ("precision=16", "bf16"),
        ("width=130", "width=128"),
        ("attention.kv_heads=3", "divides"),
        ("lr=-1", "lr=-1"),
        ("lr=nan", "finite"),
        ("lr=inf", "finite"),
        ("steps=0", "steps=0"),
        ("steps=1.5", "steps=1.5"),
        ("depth=true", "number"),
        ("dropout=1", " dropout=1 is not valid: it should be less than 1"),
        ("seed=-1", "seed=-1"),
        ("lr=${nothing}", "Cannot resolve lr"),
        ("block.fused=false", "block=parallel"),
        ("block=parallel block.shared_norm=false norm=post", "one norm"),
        ("encoder_depth=2", "encoder_decoder"),
        ("task=dates arch=decoder", "arch=encoder_decoder"),
        ("arch=encoder", "task=code cannot train"),
        ("task=text", "task.path"),
        ("task=text task.path=missing.txt", "missing.txt"),
        ("vocab_size=10", "256 symbols"),
        ("norm=pre,post", "-m"),
        ("norm", "key=value"),
        ("-m seed=0,0", "twice"),
        ("-m width=64,65", "width=65"),
        ("-m seed=range(1000000000)", "10,000"),
        ("-m norm=pre,post baseline=sandwich", "norm=post"),
        ("-m norm=pre,post metric=exact_match", "bits_per_byte"),
        ("-m lr=1e-3,2e-3 tune=lr", "Remove one"),
        ("-m lr=interval(0,1)", "sweeper"),
        ("match=params", "Sweep a key"),
        ("tuning_seeds=3", "tune=lr"),
        ("study=../elsewhere", "output_dir"),
        ("experiment=nowhere/mine.yaml", "no experiment file"),
        ("-m experiment=a,b", "one at a time"),
        ("hydra.run.dir=x", "output_dir"),
        ("hydra/launcher=submitit_slrum", "submitit_slurm"),
        ("hydra/launcher=submitit_local hydra.launcher.nonsense=1", "nonsense"),
        ("hydra/launcher=submitit_slurm", "no SLURM"),
        ("hydra.launcher.partition=gpu", "hydra/launcher=submitit_slurm"),
        ("trainer.devices=5", "multiple of 5"),
        ("trainer.devices=4096 batch_size=4096", "Lower trainer.devices"),
        ("trainer.strategy=ddp", "trainer.devices"),
        ("trainer.devices=2 trainer.strategy=fsdp optimizer=muon", "Muon"),
        ("width=65536 depth=100", "GiB"),
    ],
)
def test_invalid_input_prints_one_message_and_writes_nothing(
    arguments, expected_message, run_main, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))  # so that no job goes to a real cluster
    status, _, error = run_main(*arguments.split())
    assert status == 2
    assert expected_message in error
    assert error.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_empty_study_option_keeps_its_default(parse_experiment):
    assert parse_experiment("question:\noutput_dir:\ndepth: 1").options == parse_request([]).options
