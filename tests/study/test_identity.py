"""Stored settings are compared through the current schema."""

from pathlib import Path

from lab.config.request import parse_run_config
from lab.config.schema import RunConfig
from lab.study.identity import RunIdentity
from lab.study.reuse.provenance import build_provenance, find_invalidation_reason
from tests.support.project import SMALL_ARGUMENTS


def test_added_key_at_default_value_does_not_invalidate_run(project):
    """A stored run lacks the keys that were added later. Simulate that for each key."""
    Path("turned.py").write_text("from lab.model.position import Rotary\nclass Mine(Rotary): pass")
    key_count = 0
    for overrides in ("optimizer=muon", "position=turned.py"):
        identity = RunIdentity(parse_run_config([*SMALL_ARGUMENTS.split(), overrides]))
        provenance = build_provenance(identity)
        for group, choice in identity.config.choices.items():
            for name in choice.arguments.keys() - {"path"}:
                stored = provenance.model_copy(deep=True)
                del stored.config[group][name]
                key_count += 1
                assert find_invalidation_reason(stored, identity) is None, f"{group}.{name}"
        for name, field in RunConfig.model_fields.items():
            stored = provenance.model_copy(deep=True)
            if not field.is_required():
                stored.config.pop(name, None)
            assert find_invalidation_reason(stored, identity) is None, name
    assert key_count > 20

    # A non-default value of the added key invalidates the run.
    for overrides in ("position.fraction=0.5", "position=turned.py position.fraction=0.5"):
        identity = RunIdentity(parse_run_config([*SMALL_ARGUMENTS.split(), *overrides.split()]))
        stored = build_provenance(identity)
        del stored.config["position"]["fraction"]
        assert "position.fraction was 1" in find_invalidation_reason(stored, identity).message
