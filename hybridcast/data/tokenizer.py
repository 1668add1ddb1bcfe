"""Text to numbers and back, by SentencePiece's byte-pair encoding (Kudo and Richardson 2018)."""

import io
import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from hybridcast.core.errors import UserError, require_extra
from hybridcast.models.text import END, PAD, START, UNKNOWN

log = logging.getLogger(__name__)
WORD_MARK = "\N{LOWER ONE EIGHTH BLOCK}"
TEXT_MODULES = ("sentencepiece", "sacrebleu", "sklearn")


def train_tokenizer(texts: Sequence[str], size: int, fold_case: bool = False) -> np.ndarray:
    """Train a tokenizer of `size` tokens, and return its bytes. It spells letters that the texts lack in bytes."""
    require_extra("A model of text", "text", *TEXT_MODULES)
    import sentencepiece

    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sorted(text[:1000] for text in texts)),
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            byte_fallback=True,
            normalization_rule_name="nmt_nfkc_cf" if fold_case else "identity",
            pad_id=PAD,
            unk_id=UNKNOWN,
            bos_id=START,
            eos_id=END,
            num_threads=1,
            minloglevel=2,
        )
    except RuntimeError as error:
        raise UserError(f"data.vocabulary={size} is too few for the 256 bytes and these texts' letters.") from error
    return np.frombuffer(model.getvalue(), np.uint8)


class Tokenizer:
    """A trained tokenizer, which cuts each text to `length` tokens."""

    def __init__(self, model: np.ndarray, length: int) -> None:
        require_extra("A model of text", "text", *TEXT_MODULES)
        import sentencepiece

        self.pieces, self.length = sentencepiece.SentencePieceProcessor(model_proto=model.tobytes()), length

    def __len__(self) -> int:
        return len(self.pieces)

    def encode(self, texts: Sequence[str]) -> Tensor:
        """Return (text, token) numbers. Each text is cut to the `length`, ends in END, and is padded to the longest."""
        rows = [[*row[: self.length - 1], END] for row in self.pieces.encode(list(texts), num_threads=1)]
        longest = max(map(len, rows))
        return torch.tensor([row + [PAD] * (longest - len(row)) for row in rows])

    def decode(self, tokens: Tensor) -> list[str]:
        return self.pieces.decode(tokens.tolist())

    def warn_of_cuts(self, texts: Sequence[str]) -> None:
        if cut := sum(len(row) >= self.length for row in self.pieces.encode(list(texts))):
            log.warning(f"{cut:,} of {len(texts):,} texts are longer than data.max_tokens={self.length}, and are cut.")

    def words(self, tokens: Sequence[int]) -> tuple[list[str], np.ndarray]:
        """Return the words of one text's tokens, and a (word, token) mask of which token is part of which."""
        marks = {START: "(start)", END: "(end)"}
        begins = [token in marks or self.pieces.id_to_piece(token).startswith(WORD_MARK) for token in tokens]
        member = np.cumsum([0, *begins[1:]]) == np.arange(1 + sum(begins[1:]))[:, None]
        parts = [np.array(tokens)[row].tolist() for row in member]
        return [marks.get(part[0]) or self.pieces.decode(part) for part in parts], member
