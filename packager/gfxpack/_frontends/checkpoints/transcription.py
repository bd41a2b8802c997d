"""The rules by which Whisper decodes: its start tokens, its language, and what it may not say."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gfxpack._frontends.checkpoints.cache import Step
from gfxpack._frontends.checkpoints.config import Config
from gfxpack._frontends.checkpoints.encoder_decoder import first_token, token_ids
from gfxpack._ir import dtypes, ops
from gfxpack._ir import index as ix
from gfxpack._ir.tensor import Tensor, apply, constant

LANGUAGE = "language"
"""The state that holds the token of the detected language."""

_FORCED = "forced_decoder_ids"
_TRANSCRIBE = "transcribe"
# These matter only with timestamps, or where the windows of long audio depend on each other.
_HARMLESS = ("alignment_heads", "max_initial_timestamp_index", "is_multilingual")

# A fine-tuned model's generation_config.json may give its language by name.
_NAMES = """
    af afrikaans, am amharic, ar arabic, as assamese, az azerbaijani, ba bashkir, be belarusian,
    bg bulgarian, bn bengali, bo tibetan, br breton, bs bosnian, ca catalan, ca valencian, cs czech,
    cy welsh, da danish, de german, el greek, en english, es spanish, es castilian, et estonian,
    eu basque, fa persian, fi finnish, fo faroese, fr french, gl galician, gu gujarati, ha hausa,
    haw hawaiian, he hebrew, hi hindi, hr croatian, ht haitian creole, ht haitian, hu hungarian,
    hy armenian, id indonesian, is icelandic, it italian, ja japanese, jw javanese, ka georgian,
    kk kazakh, km khmer, kn kannada, ko korean, la latin, lb luxembourgish, lb letzeburgesch,
    ln lingala, lo lao, lt lithuanian, lv latvian, mg malagasy, mi maori, mk macedonian,
    ml malayalam, mn mongolian, mr marathi, ms malay, mt maltese, my myanmar, my burmese, ne nepali,
    nl dutch, nl flemish, nn nynorsk, no norwegian, oc occitan, pa punjabi, pa panjabi, pl polish,
    ps pashto, ps pushto, pt portuguese, ro romanian, ro moldavian, ro moldovan, ru russian,
    sa sanskrit, sd sindhi, si sinhala, si sinhalese, sk slovak, sl slovenian, sn shona, so somali,
    sq albanian, sr serbian, su sundanese, sv swedish, sw swahili, ta tamil, te telugu, tg tajik,
    th thai, tk turkmen, tl tagalog, tr turkish, tt tatar, uk ukrainian, ur urdu, uz uzbek,
    vi vietnamese, yi yiddish, yo yoruba, yue cantonese, zh chinese, zh mandarin
"""
LANGUAGE_CODES = {name: code for code, name in (x.strip().split(" ", 1) for x in _NAMES.split(","))}


@dataclass(frozen=True)
class Transcription:
    start: tuple[int, ...]
    """If the language is to be detected, the first token is repeated as its placeholder."""
    languages: Mapping[str, int]
    """Their tokens, by their codes. A model for English alone has none."""
    no_timestamps: int | None
    suppressed: tuple[int, ...]
    suppressed_first: tuple[int, ...]
    """These are suppressed only at the start of a transcript."""

    @staticmethod
    def read(own: Config, config: Config, vocabulary: int) -> Transcription:
        """From the generation settings, and from config.json wherever transformers looks there."""
        languages = {x.strip("<|>"): n for x, n in _table(own, "lang_to_id", vocabulary).items()}
        tasks, first = _table(own, "task_to_id", vocabulary), first_token(own, config, vocabulary)
        forced = _forced(own if _FORCED in own else config, vocabulary)
        if "language" in own or "task" in own:
            task = [tasks[own.choice("task", tasks, _TRANSCRIBE)]] if _TRANSCRIBE in tasks else []
            forced = [_language(own, languages), *task]
            if "task" in own and not task:
                own.refuse("task", "but it has no such token in 'task_to_id'")
        if languages and (not forced or forced[0] is None):
            forced = [first, *forced[1:]]
        start = [first, *(x for x in forced if x is not None)]
        no_timestamps = next(iter(token_ids(own, "no_timestamps_token_id", vocabulary)), None)
        if no_timestamps not in (None, start[-1]):
            start += [no_timestamps]
        for key in _HARMLESS:
            own.get(key)
        # A token outside the vocabulary is never generated anyway.
        always, at_first = (
            tuple(x for x in own.indices(key) if 0 <= x < vocabulary)
            for key in ("suppress_tokens", "begin_suppress_tokens")
        )
        return Transcription(tuple(start), languages, no_timestamps, always, at_first)

    @property
    def detects(self) -> bool:
        return bool(self.languages) and self.start[1] == self.start[0]

    @property
    def texts(self) -> dict[str, str]:
        return {"languages": " ".join(sorted(self.languages))} if self.languages else {}

    def with_language(self, step: Step, detected: Tensor) -> Tensor:
        """The step's ids, with the detected language in place of its placeholder."""
        is_open = _equals(step.ids, self.start[0]) & _equals(step.positions.reshape((1, -1)), 1)
        return ops.where(is_open, detected, step.ids)

    def suppress(self, logits: Tensor, step: Step) -> Tensor:
        """`logits` are those of the step's last rows."""
        if not self.suppressed and not self.suppressed_first:
            return logits
        # The last start token is found by its id, since a prompt of any length may precede it.
        if self.no_timestamps is None:
            is_first = _equals(step.positions, len(self.start) - 1)
        else:
            is_first = _equals(step.ids.reshape((-1, 1)), self.no_timestamps)
        is_first = ops.narrow(is_first, 0, step.tokens - logits.shape[0], logits.shape[0])
        levels = np.zeros(ix.high(logits.shape[1]), np.uint8)
        levels[list(self.suppressed_first)] = 1
        levels[list(self.suppressed)] = 2
        return ops.where(constant(levels) + is_first.cast(dtypes.u8) > 1, -math.inf, logits)


def _equals(x: Tensor, value: int) -> Tensor:
    return apply("eq", x, value)


def _table(config: Config, key: str, vocabulary: int) -> dict[str, int]:
    section = config.section(key)
    return {x: section.count(x, least=0, most=vocabulary - 1) for x in config.get(key) or ()}


def _forced(config: Config, vocabulary: int) -> list[int | None]:
    """The tokens from position 1 on. A null leaves the language open."""

    def fits(position: int, pair: object) -> bool:
        if not isinstance(pair, list) or len(pair) != 2 or pair[0] != position:
            return False
        return pair[1] is None or (type(pair[1]) is int and 0 <= pair[1] < vocabulary)

    pairs = config.get(_FORCED) or []
    if not isinstance(pairs, list) or not all(fits(*each) for each in enumerate(pairs, start=1)):
        config.refuse(_FORCED, "but it must pair the positions from 1 on with tokens")
    return [token for _, token in pairs]


def _language(config: Config, languages: Mapping[str, int]) -> int | None:
    if (given := config.get("language")) is None:
        return None
    name = str(given).lower().strip("<|>")
    if (code := LANGUAGE_CODES.get(name, name)) not in languages:
        config.refuse("language", "which is not among those of 'lang_to_id'")
    return languages[code]
