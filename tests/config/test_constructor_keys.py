"""Keys derived from typed constructor keywords."""

import pkgutil

import pytest

from lab.config import constructor_keys
from lab.config.group_defaults import compose_group_defaults
from lab.config.groups import BASE_CLASSES, GROUP_OPTIONS, get_option_target

OPTIONS = [(group, option) for group in BASE_CLASSES for option in GROUP_OPTIONS[group]]


def summarize_keys(keys):
    return [(k.name, repr(k.annotation), k.default, k.declaring_class) for k in keys.values()]


@pytest.mark.parametrize(("group", "option"), OPTIONS)
def test_parsed_keys_equal_the_class_keys(group, option):
    target = compose_group_defaults({group: option}, None).options[group].target
    cls = pkgutil.resolve_name(target)
    parsed_keys = summarize_keys(constructor_keys.parse_builtin_keys(target))
    assert parsed_keys == summarize_keys(constructor_keys.get_class_keys(cls))
    assert issubclass(cls, pkgutil.resolve_name(BASE_CLASSES[group]))
    assert get_option_target(group, option) in (target, None)
