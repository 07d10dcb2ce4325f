"""The targets of `task=copy`."""

from lab.tasks import IGNORE
from tests.support.tiny_tasks import load_tiny_task, sample_batch


def test_targets_are_input_letters_in_order():
    task = load_tiny_task("task=copy", "task.letters=3")
    batch = sample_batch(task)
    texts = [task.tokenizer.decode(row) for row in batch.tokens]
    assert len({text.index(text.lstrip(".")[0]) for text in texts}) > 5
    for text, targets in zip(texts, batch.targets, strict=True):
        assert text.endswith("???") and (targets[:-3] == IGNORE).all()
        assert task.tokenizer.decode(targets[-3:]) == text[:-3].replace(".", "")
