"""The commands that open a trained run."""

from pathlib import Path


def test_options_accept_key_value_syntax(run_directory, run, run_command):
    expected = 0, run.generate("12", top_k=3, tokens=9) + "\n"
    assert run_command("generate", run_directory, "12", "--top-k", 3, "--tokens", 9) == expected
    assert run_command("generate", run_directory, "12", "top_k=3", "tokens=9") == expected
    assert run_command("generate", run_directory, "--tokens", 9, "12", "top_k=3") == expected
    status, output = run_command("generate", run_directory, "12", "times")
    assert status == 2 and "quotes" in output


def test_attention_and_export_commands_write_their_files(run_directory, tmp_path, run_command):
    status, output = run_command("attention", run_directory, "12 times")
    assert status == 0 and Path(output.strip()).read_bytes().startswith(b"\x89PNG")
    assert run_command("export", run_directory, tmp_path / "out")[0] == 0
    assert (tmp_path / "out" / "model.safetensors").exists()
