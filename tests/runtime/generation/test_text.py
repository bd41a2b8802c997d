"""Text, chat templates and audio, and the commands on top of them."""

import errno
import io
import json
import random
import re
import struct
import sys
import wave
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from gfxpack._bundle.editing import EmbeddedSample, embed_samples
from gfxpack_runtime import Error
from gfxpack_runtime._cli import main
from gfxpack_runtime._text import audio, templates
from gfxpack_runtime._text.model import _Detokenizer
from gfxpack_runtime.text import TextModel, read_audio
from support.bundles import diamond
from support.language_models import LanguageModel

BYTES = sorted(set("é語🙂".encode()))
PIECES = ["<s>", "</s>", "▁", *"abcdefghijklmnopqrstuvwxyz:", *(f"<0x{x:02X}>" for x in BYTES)]
TEMPLATE = "{{ bos_token }}{% for m in messages %}{{ m.role[0] }}{{ m.content }}{% endfor %}a"


def tokenizer():
    """Like Llama 2's: it drops the space at the start of a text, and spells rare characters out."""
    vocabulary = {piece: number for number, piece in enumerate(PIECES)}
    made = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    made.add_special_tokens(PIECES[:2])
    made.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    made.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    made.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    made.enable_truncation(3)
    return made


def talker(kind="full"):
    """It generates only letters."""
    table = LanguageModel().table.copy()
    table[:, :3] = table[:, 29:] = -9
    texts = {"tokenizer": tokenizer().to_str(), "chat_template": TEMPLATE, "bos_token": "<s>"}
    return LanguageModel(kind, table=table, described={"texts": texts})


def reply_to(text, count):
    ids = [0, *(PIECES.index(x) for x in text.replace(" ", "▁"))]
    return "".join(PIECES[token] for token in talker().greedy(ids, count))


@pytest.fixture
def text(start):
    return TextModel(start(talker(), "talker"))


@pytest.fixture
def command(built, target, device, capsys, monkeypatch):
    def command(name, *flags, kind="full", given=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(given))
        on = [] if name == "inspect" else ["--device", device]
        status = main([name, str(built(talker(kind), target, "talker")), *on, *map(str, flags)])
        return status, *capsys.readouterr()

    return command


def test_pieces_are_whole_characters_and_keep_their_spaces(text):
    sentence = " a é語 🙂🙂<s> b  c"
    for lead_in, expected in ([], sentence[1:]), (text.encode("x🙂")[1:], sentence):
        detokenizer = _Detokenizer(text, lead_in)
        pieces = [detokenizer.add(token) for token in text.encode(sentence)]
        assert "".join(pieces) + detokenizer.rest() == expected.replace("<s>", "")
        assert {"é", "語", "🙂"} < set(pieces)
    assert detokenizer.add(text.encode("語")[1]) == ""
    assert detokenizer.rest() == "\N{REPLACEMENT CHARACTER}"


def test_a_text_begins_with_one_bos(text):
    assert text.encode("abcd") == text.encode("<s>abcd") == [0, 3, 4, 5, 6]
    stream = text.chat([{"role": "user", "content": "hi"}], max_tokens=5)
    assert ("".join(stream), stream.prompt_tokens) == (reply_to("uhia", 5), 5)
    assert (len(stream.ids), stream.ending) == (5, "max_tokens")
    with pytest.raises(Error, match="not valid Unicode"):
        text.generate("\udc80")


def places_in(data):
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list) and key != "vocab":
            yield from places_in(data[key])


def test_a_damaged_tokenizer_works_or_gives_an_error(start):
    generation, whole = start(talker(), "talker").generation, tokenizer().to_str()
    problems = set()
    for number in range(len(list(places_in(json.loads(whole))))):
        for value in (None, 7, "", "B", [], {}, False):
            owner, key = list(places_in(description := json.loads(whole)))[number]
            owner[key] = value
            texts = {"tokenizer": json.dumps(description)}
            try:
                text = TextModel(SimpleNamespace(generation=generation, texts=texts))
                text.decode(text.encode("<s>a é Z"))
                text.decode([2])
            except Error as error:
                problems.add(str(error).split()[4])
    assert problems == {"be", "encode", "decode"}


def test_ids_and_messages_that_no_library_takes_are_refused(text):
    with pytest.raises(Error, match="id must be a whole number"):
        text.decode([-1])
    nested = []
    for _ in range(100_000):
        nested = [nested]
    with pytest.raises(Error, match="must be plain data"):
        text.render(nested)


def test_a_template_has_what_transformers_gives_it():
    template = (
        "{% for m in messages %}\n  {% if loop.index > 1 %}{% break %}{% endif %}\n"
        "{% generation %}{{ m | tojson }}{% endgeneration %}{% endfor %}{{ strftime_now('%%') }}"
    )
    messages = [{"z": "<é>", "a": 1}, {}]
    assert templates.render(template, {"messages": messages}) == '{"z": "<é>", "a": 1}%'


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'other' %}", "no loader"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{{ 'a' * 2 ** 33 }}", "more than 512 MiB"),
        ("{% for a in range(99999) %}{{ 'a' * 99 }}{% endfor %}", "more than 262,"),
        ("{{ 9 ** (9 ** 9) > 0 }}", "more than 1 seconds"),
        ("{% if %}", "Expected an expression"),
    ],
)
def test_a_hostile_template_is_stopped(monkeypatch, template, message):
    monkeypatch.setattr(templates, "SECONDS", 1)
    with pytest.raises(Error, match=f"chat template failed: .*{message}"):
        templates.render(template, {"messages": []})


def tone(rate, hertz=440):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(rate // 4) / rate)


def assert_is_tone(samples, tolerance=1e-3):
    assert abs(len(samples) - 4000) <= 1
    np.testing.assert_allclose(samples[200:3800], tone(16000)[200:3800], atol=tolerance)


@pytest.mark.parametrize("form", ["WAV", "WAVEX"])
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_audio_is_mixed_and_resampled_without_aliasing(tmp_path, form, subtype):
    left, right = tone(44100) + tone(44100, 9000) / 2, tone(44100)
    soundfile.write(tmp_path / "a.wav", np.stack([left, right], 1), 44100, subtype, format=form)
    assert_is_tone(read_audio(tmp_path / "a.wav", 16000), 1e-2 if subtype == "PCM_U8" else 1e-3)


@pytest.mark.parametrize(
    ("riff", "data"), [(0x7FFFF024, 0x7FFFF000), (2**32 - 1,) * 2, (0, 0), (36, 0)]
)
def test_the_lengths_in_a_streamed_header_are_ignored(tmp_path, riff, data):
    layout = struct.pack("<IHHIIHH", 16, 1, 1, 22050, 44100, 2, 16)
    header = b"RIFF%bWAVEfmt %bdata%b" % (struct.pack("<I", riff), layout, struct.pack("<I", data))
    (tmp_path / "a.wav").write_bytes(header + (tone(22050) * 32768).astype("<i2").tobytes())
    assert_is_tone(read_audio(tmp_path / "a.wav", 16000))


def test_what_is_not_audio_is_refused(tmp_path):
    with pytest.raises(Error, match="No such file"):
        read_audio(path := tmp_path / "a.wav", 16000)
    path.write_text("Hello")
    with pytest.raises(Error, match="is not a WAV"):
        read_audio(path, 16000)
    for rate, message in (8000, "has no samples"), (2, "cannot resample"):
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
        with pytest.raises(Error, match=message):
            read_audio(path, 16000)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("form", "subtype"),
    [("WAV", "PCM_16"), ("WAV", "FLOAT"), ("WAV", "MS_ADPCM"), ("RF64", "PCM_24"), ("FLAC", None)],
)
def test_damaged_audio_gives_finite_samples_or_an_error(tmp_path, form, subtype):
    path, draw, refused = tmp_path / "a.raw", random.Random(0), 0
    soundfile.write(path, np.stack([tone(8000)[:100]] * 2, 1), 8000, subtype, format=form)
    whole = path.read_bytes()
    for _ in range(200):
        at = draw.randrange(120)
        word = draw.choice([bytes(4), b"\xff\xff\xff\x7f", b"\xff\xff", draw.randbytes(1)])
        path.write_bytes(whole[:at] + word + whole[at + len(word) :])
        try:
            assert np.isfinite(read_audio(path, 16000)).all()
        except Error:
            refused += 1
    assert 0 < refused < 200


def test_audio_is_not_cut_short_by_a_failing_read(tmp_path, monkeypatch):
    class Failing(io.BytesIO):
        def readinto(self, buffer):
            if self.tell() > 20_000:
                raise OSError(errno.EIO, "Input/output error")
            return super().readinto(buffer)

    soundfile.write(tmp_path / "a.wav", np.zeros(50_000), 16000)
    monkeypatch.setattr(audio, "_mended", lambda file: Failing(file.read()))
    with pytest.raises(Error, match="Input/output error"):
        read_audio(tmp_path / "a.wav", 16000)


def test_long_audio_is_cut_at_pauses():
    samples = np.ones(7000, np.float32)
    samples[2600:2620] = 0
    pieces = list(audio.windows(samples, 3000, 100))
    assert 2600 < len(pieces[0]) < 2620
    assert max(map(len, pieces)) <= 3000
    np.testing.assert_array_equal(np.concatenate(pieces), samples)


def test_generate_prints_the_text_alone(command):
    status, out, err = command("generate", "--prompt", "to be", "--max-tokens", 9)
    assert (status, out) == (0, reply_to("to be", 9) + "\n")
    assert re.fullmatch(r"9 tokens at [\d.]+ tokens/s, after a prompt of 6 \(0 cached\).*\n", err)
    status, out, err = command("generate", "--prompt", "to be")
    assert (status, out) == (1, reply_to("to be", 35) + "\n")
    assert "error: the context of 40 tokens is full" in err


def test_generate_takes_audio_in_windows(command, tmp_path):
    samples = np.arange(20) % 2
    soundfile.write(tmp_path / "a.wav", samples.astype(np.float32), 16000, "FLOAT")
    flags = ["--audio", tmp_path / "a.wav", "--max-tokens", 3]
    ids = [x for part in (samples[:12], samples[12:]) for x in talker().greedy([3, 4], 3, part)]
    expected = "".join(PIECES[token] for token in ids)
    assert command("generate", *flags, "--start", "ab", kind="audio")[:2] == (0, expected + "\n")
    assert "takes text, not audio" in command("generate", *flags)[2]
    assert "takes audio, not text" in command("generate", "--prompt", "a", kind="audio")[2]


def test_chat_reuses_the_cache_and_forgets_the_oldest_turns(command):
    lines = ["\ufeffhi\r", "", "so", "x" * 50, "go on and on and on and"]
    status, out, err = command("chat", "--max-tokens", 4, "--system", "k", given="\n".join(lines))
    first = reply_to("skuhia", 4)
    replies = [first, reply_to(f"skuhia{first}usoa", 4), reply_to(f"sku{lines[-1]}a", 4)]
    assert (status, out.splitlines()) == (1, replies)
    assert "prompt of 15 (10 cached)" in err
    assert "error: the prompt has 55 tokens" in err
    assert "the oldest 4 messages are forgotten" in err


def test_a_reply_that_fills_the_context_stops_and_the_chat_goes_on(command):
    status, out, err = command("chat", given="hi\nso\n")
    assert (status, out.split()) == (0, [reply_to("uhia", 36), reply_to("usoa", 36)])
    assert err.count("The reply stops here") == 2


def test_what_is_missing_is_named(command, monkeypatch, load, start):
    with pytest.raises(Error, match="does not generate tokens"):
        TextModel(load(diamond))
    with pytest.raises(Error, match="has no tokenizer"):
        TextModel(start(LanguageModel()))
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    status, _, err = command("chat")
    assert (status, "pip install 'gfxpack[text]'" in err) == (1, True)


def test_inspect_and_perf_describe_the_model_and_not_its_sampler(command):
    _, out, _ = command("inspect")
    assert "context 40, chunk 4, sequences 1, vocabulary 50" in out
    assert "sampler" not in out
    summary = json.loads(command("inspect", "--json")[1])
    assert summary["generation"]["texts"]["bos_token"] == 3
    (target,) = summary["targets"].values()
    assert target["launches"] == target["programs"][0]["launches"]
    assert command("perf")[0] == 0


def test_check_covers_the_sampler(built, target, device, tmp_path, capsys):
    subject = LanguageModel()
    inputs, outputs = {"input_ids": np.int64([[4]])}, {"logits": subject.logits([4])[None]}
    samples = [EmbeddedSample("forward", inputs, outputs, 1e-6)]
    embed_samples(built(subject, target, ""), samples, tmp_path / "checked")
    assert main(["check", str(tmp_path / "checked"), "--device", device]) == 0
    assert "the sampler: it agrees" in capsys.readouterr().out
