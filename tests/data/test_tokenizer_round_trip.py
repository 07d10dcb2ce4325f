"""Tokenizer state and token labels."""

from hypothesis import given, settings
from hypothesis import strategies as st

from lab.data.tokenizers import Bytes, Characters, Subwords, Tokenizer

fast_settings = settings(max_examples=30, derandomize=True, deadline=None, database=None)


@fast_settings
@given(st.text(min_size=1))
def test_tokenizer_restored_from_state_round_trips_text(text):
    for original in (
        Bytes(),
        Characters.from_texts([text]),
        Subwords.from_training_texts(["to be or not"], 260),
    ):
        tokenizer = Tokenizer.from_state(original.state)
        tokens = tokenizer.encode(text).tolist()
        assert tokenizer.decode(tokens) == text
        assert len(tokenizer.format_token_labels(tokens)) == len(tokens)


def test_byte_token_labels_are_readable():
    labels = Bytes().format_token_labels(list("a é\n".encode()))
    assert labels == ["a", "␣", "é 1/2", "é 2/2", "\\n"]
