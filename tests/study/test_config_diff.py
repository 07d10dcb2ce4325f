"""Settings that differ from the baseline's, other than the swept keys."""


def test_implicit_setting_differences_are_listed(project):
    project.run_command("position=rope,sinusoidal ffn=relu,swiglu")
    expected_note = "position=sinusoidal ffn=relu also has scale_embeddings=true (not false)."
    assert expected_note in project.stdout.partition("Plan:")[0]
    assert ": scale_embeddings=true (not false)." in repr(project.result.comparison)
    assert len(project.manifest.differences) == 2
