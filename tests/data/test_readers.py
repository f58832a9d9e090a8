import gzip
import json
import sys

import numpy as np
import pytest
from data_samples import cut, mixed, nemo_line, read, recording, refusal, supervision, tone, write_audio, write_lines
from hypothesis import given
from hypothesis import strategies as st

from descant.data import readers
from descant.data.index import Utterance
from descant.data.readers import Entry, Manifest, ManifestError, read_entries
from descant.data.readers import manifest as manifest_module
from descant.data.readers.entries import Place
from descant.data.readers.pipes import Source, parse_command


def kaldi(folder, **files):
    for name, lines in files.items():
        write_lines(folder / name.replace("_", "."), lines)
    return folder


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"name,text\na,hi\n", "without a column for the audio"),
        (b"a.wav,hi\n", "without a header"),
        (b'{"sound": "a.wav"}', "the fields are 'sound'"),
        (b"PK\3\4\x14\0[Content_Types].xml", 'Save the sheet as "CSV UTF-8"'),
        (b"shards/0.tar\nshards/1.tar\n", "WeNet shards"),
        (b"1 a.wav b.wav\n", "trial list"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"RIFF\0\0\0\0WAVE", "an audio file"),
    ],
)
def test_an_unsupported_form_is_named_with_the_supported_ones(tmp_path, content, words):
    (tmp_path / "m").write_bytes(content)
    message = refusal(tmp_path / "m")
    assert all(word in message for word in (words, "NeMo", "Lhotse", "Kaldi"))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\n\n \n").encode(),
        lambda text: text.replace("\n", "\n\ufeff").encode(),
        lambda text: text.rstrip().encode(),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_files_as_people_save_them_read_alike(tmp_path, save):
    texts = ["one\u2028two\x85three", " null ", "오늘"]
    clean = write_lines(tmp_path / "clean", [nemo_line(f"00{i}", text=text) for i, text in enumerate(texts)])
    (tmp_path / "saved").write_bytes(save(clean.read_text()))
    assert [(u.id, u.text) for u in read(tmp_path / "saved")] == [(f"00{i}", text) for i, text in enumerate(texts)]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        *[(nemo_line(duration=bad), '"duration"') for bad in (float("nan"), float("inf"), -1, "1.5 s", True, 10**400)],
        (nemo_line(offset=-0.5), '"offset"'),
        (nemo_line(text=["a"]), '"text"'),
        (nemo_line(audio_filepath=""), '"audio_filepath"'),
        (nemo_line(audio_filepath=None), '"audio_filepath" is missing'),
        (nemo_line(audio_filepath="s3://bucket/a.wav"), "URL"),
        (nemo_line(audio_filepath="a\0.wav"), "NUL"),
        (nemo_line(shard_id=3), "tarred"),
        (nemo_line(text=None, text_filepath="absent.txt"), "absent.txt"),
        (nemo_line("first"), "duplicate id 'first'"),
        (json.dumps(nemo_line(text="\ud800")), "Unicode"),
        ('{"audio_filepath": "a.wav"', "not valid JSON"),
        ("[1]", "JSON object"),
        pytest.param("[" * 100_000, "nested too deeply", id="nesting"),
        pytest.param("1" * 5000, "too many digits", id="digits"),
    ],
)
def test_a_bad_line_is_refused_by_file_line_and_field(tmp_path, line, words):
    path = write_lines(tmp_path / "m.jsonl", [nemo_line("first"), "", line])
    message = refusal(path)
    assert message.startswith(f"{path}, line 3: ")
    assert words in message


def test_damaged_empty_and_missing_files_are_explained(tmp_path, monkeypatch):
    path = write_lines(tmp_path / "m", [nemo_line(str(i), text="café") for i in range(2000)])
    text = path.read_text()
    for content, words in [
        (gzip.compress(text.encode())[:-500], "cut short"),
        (text.encode("latin-1"), "line 1: the line is not UTF-8"),
        (b"", "is empty"),
        (b"\n \n", "is empty"),
    ]:
        path.write_bytes(content)
        assert words in refusal(path)
    assert "No such file" in refusal(tmp_path / "absent")
    monkeypatch.setattr(manifest_module, "MAX_LINE_CHARACTERS", 1000)
    assert "line 2: the line is longer" in refusal(write_lines(path, [nemo_line(), nemo_line(text="a" * 1000)]))


def test_duplicate_ids_are_found_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(readers, "_CHUNK_LINES", 4)
    path = write_lines(tmp_path / "m", [nemo_line(str(i % 9)) for i in range(11)])
    faults = [(e.place.line, e.id) for e in read_entries(Manifest(path)) if isinstance(e, ManifestError)]
    assert faults == [(10, "0"), (11, "1")]


def test_nemo_lines_need_only_a_path(tmp_path):
    write_audio(tmp_path / "a.wav", tone(1.5, 8000), 8000)
    write_lines(tmp_path / "a.txt", ["from a file"])
    lines = [
        {"audio_filepath": "a.wav", "speaker": 7, "text_filepath": "a.txt"},
        {"audio_filepath": str(tmp_path / "a.wav"), "offset": 0.5, "duration": None},
        {"audio_filename": "a.wav", "offset": None},
    ]
    source = str(tmp_path / "a.wav")
    assert read(write_lines(tmp_path / "m", lines)) == [
        Utterance(id="a.wav", source=source, duration=1.5, speaker="7", text="from a file"),
        Utterance(id="a.wav@0.5", source=source, offset=0.5, duration=1.0),
        Utterance(id="a.wav#3", source=source, duration=1.5),
    ]


def test_the_root_is_the_first_folder_that_holds_the_audio(tmp_path, monkeypatch):
    path = write_lines(tmp_path / "recipe/data/m", [nemo_line("missing"), nemo_line("a")])
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    for folder in ("work", "recipe", "recipe/data", "given"):
        audio = write_audio(tmp_path / folder / "a.wav", tone(0.01))
        assert read(path, tmp_path / "given")[1].source == str(audio)


def test_lhotse_supervisions_count_from_their_cut_and_appear_once(tmp_path):
    cuts = [
        cut(supervisions=[supervision("a", start=0.5), supervision("b", start=2.5), supervision("c", start=-0.5)]),
        cut(start=4.5, supervisions=[supervision("b")]),
        cut(supervisions=[]),
    ]
    assert [(u.id, u.offset) for u in read(write_lines(tmp_path / "m", cuts))] == [("a", 2.5), ("b", 4.5), ("c", 1.5)]


def test_lhotse_transforms_padding_and_channels(tmp_path):
    transforms = [
        {"name": "Speed", "kwargs": {"factor": 1.1}},
        {"name": "Resample", "kwargs": {}},
        {"name": "Volume", "kwargs": {"factor": 0.5}},
    ]
    sources = [
        {"type": "file", "channels": [0], "source": "near.wav"},
        {"type": "command", "channels": [1, 2], "source": "flac -cds far.flac"},
    ]
    array = recording(sources=sources)
    cuts = [
        mixed({"type": "PaddingCut", "duration": 0.5}, cut(recording=recording(transforms=transforms))),
        cut(channel=2.0, recording=array, supervisions=[supervision("one")]),
        cut(channel=[0, 1, 2], recording=array, supervisions=[supervision("two", channel=[1, 2])]),
    ]
    padded, one, two = read(write_lines(tmp_path / "m", cuts))
    assert (padded.offset, padded.duration, padded.speed, padded.volume) == (2.0, 1.0, 1.1, 0.5)
    assert (one.source, one.channel, two.channel) == (str(tmp_path / "far.flac"), 1, -1)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (mixed(cut(), cut()), "2 audible tracks, which needs Lhotse"),
        (cut(recording=recording(sources=[{"type": "shar", "channels": [0], "source": ""}])), "Shar archive"),
        (cut(recording=recording(transforms=[{"name": "Clipping"}])), "'Clipping'"),
        (cut(recording=recording(transforms=[{"name": "Speed", "kwargs": {"factor": 0}}])), "transforms[0].kwargs"),
        (cut(recording=recording(sources=[{"type": "url", "channels": [0], "source": "x"}])), "'url'"),
        (cut(recording=None, features={}), "precomputed features"),
        (cut(channel=3), "channels [3]"),
        (cut(supervisions=[supervision(start=-5)]), "supervisions[0].start"),
    ],
)
def test_lhotse_refusals_name_what_was_found(tmp_path, monkeypatch, line, words):
    monkeypatch.setitem(sys.modules, "lhotse", None)
    assert words in refusal(write_lines(tmp_path / "m", [line]))


def test_lhotse_pair_joins_by_id_from_either_file(tmp_path):
    other = recording(id="o", sources=[{"type": "file", "channels": [0], "source": "o.wav"}])
    supervisions = write_lines(
        tmp_path / "x_supervisions.jsonl", [supervision(start=3), supervision("t", recording_id="o")]
    )
    assert "no recordings" in refusal(supervisions)
    recordings = write_lines(tmp_path / "x_recordings.jsonl", [other, recording()])
    assert read(recordings) == read(supervisions)
    assert [(u.source[-5:], u.offset) for u in read(recordings)] == [("r.wav", 3), ("o.wav", 0)]
    write_lines(recordings, [other])
    assert "line 1: the recording 'r' is not in" in refusal(supervisions)


def test_lhotse_noise_needs_no_supervisions(tmp_path):
    assert [(u.id, u.duration) for u in read(write_lines(tmp_path / "recordings.jsonl", [recording()]))] == [("r", 9)]
    assert [(u.id, u.offset) for u in read(write_lines(tmp_path / "cuts", [cut(supervisions=[])]))] == [("c", 2)]


def test_kaldi_files_join_by_key(tmp_path):
    source = str(write_audio(tmp_path / "my audio.wav", tone(2)))
    folder = kaldi(
        tmp_path / "data",
        wav_scp=["unused x.wav", "r\tmy audio.wav", "fast sox 'my audio.wav' -t wav - speed 1.25 |"],
        segments=["007 r 0.1 0.3", "b  r\t0.5 -1", "c fast 0 -1"],
        text=["c", "b\tNA", "007\xa0two  words"],
        utt2spk=["b 01"],
    )
    assert read(folder) == [
        Utterance(id="007", source=source, offset=0.1, duration=0.2, text="two  words"),
        Utterance(id="b", source=source, offset=0.5, duration=1.5, text="NA", speaker="01"),
        Utterance(id="c", source=source, duration=1.6, speed=1.25),
    ]
    assert read(folder / "wav.scp") == read(folder)
    assert read(kaldi(tmp_path / "plain", wav_scp=["a absent.wav"], utt2dur=["a 2.5"]))[0].duration == 2.5


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"segments": ["a r 0 nan"]}, 'segments, line 1: the field "end"'),
        ({"segments": ["a r 0,5 1"]}, 'segments, line 1: the field "start"'),
        ({"segments": ["a r 2 1"]}, "lies before"),
        ({"segments": ["a r 2"]}, "found 3 fields"),
        ({"segments": ["a q 0 1"]}, "'q' has no line in"),
        ({"text": ["other hi"]}, "'r' has no line in"),
        ({"text": ["r hi", "r ho"]}, "text, line 2: duplicate id"),
        ({"wav_scp": ["r audio.ark:12"]}, "archive"),
        ({"wav_scp": ["r"]}, "no path"),
        ({"wav_scp": []}, "is empty"),
        ({"segments": [], "text": ["a hi"]}, "segments: the file is empty"),
    ],
)
def test_kaldi_faults_are_placed(tmp_path, files, words):
    assert words in refusal(kaldi(tmp_path, **{"wav_scp": ["r r.wav"]} | files))


@pytest.mark.parametrize(
    ("command", "source"),
    [
        ("flac -c -d -s a.flac", Source("a.flac")),
        ('/usr/bin/sox "a (1).wav" -t wav -r 16000 -c 1 - remix 2 speed 0.9', Source("a (1).wav", 1, 0.9)),
        ("ffmpeg -v error -i a.mp3 -ar 16000 -ac 1 -f wav pipe:1", Source("a.mp3")),
        ("ffmpeg -threads 1 -i a.wav -map_channel 0.0.1 -f wav -", Source("a.wav", 1)),
    ],
)
def test_usual_pipes_are_understood(tmp_path, command, source):
    assert parse_command(command, Place(tmp_path)) == source


@pytest.mark.parametrize(
    "command",
    [
        "touch ran",
        "sox a.wav -t wav - ; touch ran",
        'sox "$(touch ran)" -t wav -',
        "sph2pipe -f wav a.sph",
        "flac -cds a.flac | sox - -t wav -",
        "sox a.wav -t wav - trim 1 2",
        "sox a.wav -t wav - speed 0",
        "sox -r 8000 a.wav -t wav -",
        "ffmpeg -ss 3 -i a.wav -f wav -",
        "sox 'a.wav",
    ],
)
def test_other_pipes_are_refused_and_not_run(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    assert "not run by default" in refusal(kaldi(tmp_path, wav_scp=[f"a {command} |"]))
    assert not (tmp_path / "ran").exists()


def field_paths(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from field_paths(child, (*path, key))


@given(st.sampled_from([None, True, -1, 0, 1e300, 10**30, "", "x", "\ud800", [], [[]], [{}], {}, {"a": 1}]))
def test_any_value_in_any_field_gives_an_utterance_or_a_placed_error(tmp_path_factory, value):
    fast = recording(transforms=[{"name": "Speed", "kwargs": {"factor": 1.1}}])
    for good in (nemo_line(offset=1, speaker="s"), mixed(cut(recording=fast))):
        lines = [good]
        for *parents, key in field_paths(good):
            parent = line = json.loads(json.dumps(good))
            for step in parents:
                parent = parent[step]
            parent[key] = value
            lines.append(json.dumps(line))
        for entry in read_entries(Manifest(write_lines(tmp_path_factory.mktemp("odd") / "m", lines))):
            if isinstance(entry, Entry):
                assert np.isfinite([entry.utterance.offset, entry.utterance.duration, 1 / entry.utterance.speed]).all()
            else:
                assert entry.place.line or entry.is_warning
