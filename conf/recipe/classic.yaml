# @package _global_
# A recipe sets how to train, not the architecture. This one overrides no task or preset setting.
{}
