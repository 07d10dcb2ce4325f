"""The batch layout of source-target pairs."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from lab.data.tokenizers import Bytes
from lab.tasks.pair_format import PairFormat
from lab.tasks.task import IGNORE, Shape

fast_settings = settings(max_examples=30, derandomize=True, deadline=None, database=None)
token_rows = st.lists(st.integers(0, 255), min_size=1, max_size=6)


@fast_settings
@given(st.lists(st.tuples(token_rows, token_rows), min_size=1, max_size=4))
def test_both_families_score_target_and_eos(pairs):
    pad, bos, eos = 256, 257, 258
    tables = [
        np.array([[*row, *[pad] * 6][:6] for row in side]) for side in zip(*pairs, strict=True)
    ]
    decoder_batch = PairFormat(Bytes(), Shape("decoder", 16)).build_batch(*tables)
    encoder_decoder_batch = PairFormat(Bytes(), Shape("encoder_decoder", 16)).build_batch(*tables)
    for row, (source, target) in enumerate(pairs):
        padding_count = decoder_batch.tokens.shape[1] - len(source) - 1 - len(target)
        assert decoder_batch.tokens[row].tolist() == [*source, bos, *target, *[pad] * padding_count]
        expected = [*[IGNORE] * len(source), *target, eos, *[IGNORE] * padding_count]
        assert decoder_batch.targets[row].tolist() == expected
        assert [token for token in encoder_decoder_batch.targets[row] if token != IGNORE] == [
            *target,
            eos,
        ]
    assert (
        decoder_batch.token_count
        == encoder_decoder_batch.token_count
        == sum(len(s) + 1 + len(t) for s, t in pairs)
    )
