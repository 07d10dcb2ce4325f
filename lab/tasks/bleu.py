"""BLEU and chrF on whole words, for any script and any subword segmentation of the corpus."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any

lazy import sacrebleu

UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
CONTINUATION_MARKER = re.compile(r"@@( |$)")  # subword-nmt and fastBPE write "sai@@ lor"
WORD_START_MARKER = "▁"  # SentencePiece writes "▁sai lor"


class TranslationScorer:
    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        """`references[i]` holds all reference translations of source i."""
        texts = [text for group in references for text in group]
        self.references, self.tokenizer_name = references, _select_tokenizer(texts)
        self.has_continuation_markers = 20 * sum("@@ " in text for text in texts) > len(texts)
        word_start_count = sum(text.startswith(WORD_START_MARKER) for text in texts)
        self.has_word_start_markers = 2 * word_start_count > len(texts)

    @property
    def non_default_options(self) -> list[str]:
        """How scoring differs from sacrebleu's defaults. These strings enter the data digest."""
        options = ["joined"] if self.has_continuation_markers or self.has_word_start_markers else []
        return options if self.tokenizer_name == "13a" else [*options, self.tokenizer_name]

    @property
    def signature(self) -> str:
        return str(self._metrics["bleu"].get_signature())

    def compute_scores(self, hypotheses: Sequence[str]) -> dict[str, float]:
        hypotheses = [*map(self.merge_subwords, hypotheses)]
        return {
            name: metric.corpus_score(hypotheses, None).score
            for name, metric in self._metrics.items()
        }

    @cached_property
    def _metrics(self) -> dict[str, Any]:
        merged = ([*map(self.merge_subwords, group)] for group in self.references)
        references = list(zip_longest(*merged))
        return {
            "bleu": sacrebleu.BLEU(force=True, tokenize=self.tokenizer_name, references=references),
            "chrf": sacrebleu.CHRF(references=references),
        }

    def merge_subwords(self, text: str) -> str:
        if self.has_word_start_markers:
            return text.replace(" ", "").replace(WORD_START_MARKER, " ").strip()
        return CONTINUATION_MARKER.sub("", text) if self.has_continuation_markers else text


def _select_tokenizer(texts: Sequence[str]) -> str:
    """Name a sacrebleu tokenizer. The default treats a sentence without spaces as one word."""
    script_counts: Counter[str] = Counter()
    for letter, count in Counter("".join(texts)).items():
        if letter.isalpha():
            script_counts[unicodedata.name(letter, "?").split()[0]] += count
    unspaced_count = sum(script_counts[script] for script in UNSPACED_SCRIPTS)
    if 4 * unspaced_count <= script_counts.total():  # one such character equals several letters
        return "13a"
    return "zh" if script_counts["CJK"] > 0.95 * unspaced_count else "char"
