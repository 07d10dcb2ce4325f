"""Sampling options."""


def test_each_sampling_option_affects_generation(run):
    def generate_text(**options):
        return run.generate("12 t", tokens=40, **options)

    assert (
        generate_text(top_k=1)
        == generate_text(top_p=1e-6)
        == generate_text(temperature=1e-300)
        == generate_text()
    )
    assert (
        generate_text(temperature=1)
        == generate_text(temperature=1, seed=0)
        != generate_text(temperature=1, seed=1)
    )
    assert generate_text() != generate_text(top_k=5) == generate_text(top_k=5, temperature=1)
    assert len(generate_text()) == 44
