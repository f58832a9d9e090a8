"""Corpora as they are distributed."""

import pytest
from data_samples import nemo_line, read, refusal, tone, write_audio, write_lines


@pytest.fixture
def corpus(tmp_path):
    """Makes recordings of 0.1 s, and text files from `texts`, under a fresh folder."""

    def make(recordings, texts):
        for name in recordings.split():
            write_audio(tmp_path / "corpus" / name, tone(0.1))
        for name, lines in texts.items():
            write_lines(tmp_path / "corpus" / name, lines)
        return tmp_path / "corpus"

    return make


def texts(path):
    return [u.text for u in read(path)]


def test_one_table_for_all_parts_gives_the_part_asked_for(shared, caplog):
    root = shared / "cases/audiofolder-with-splits/corpus"
    assert texts(root) == texts(root / "train") == ["FIRST FOR TRAINING", "SECOND FOR TRAINING"]
    assert "1 row left out as dev or test data: test" in caplog.text
    assert texts(root / "test") == ["KEPT FOR THE TEST"]


def test_parts_may_lie_deeper_and_come_in_any_order(corpus):
    names = ["data/test/a.wav", "data/validation/b.wav", "data/train/ana/c.wav"]
    root = corpus(" ".join(names), {"metadata.jsonl": [{"file_name": name, "text": name[-5]} for name in names]})
    assert (texts(root), texts(root / "data/validation")) == (["c"], ["b"])


@pytest.mark.parametrize(
    ("name", "parts", "kept"),
    [
        ("all.jsonl", "test train dev other train", "train other train"),
        ("all.jsonl", "test dev", "dev"),
        ("all.jsonl", "test test", "test test"),
        ("train.jsonl", "train dev", "train dev"),
    ],
)
def test_a_column_may_name_the_parts(tmp_path, name, parts, kept):
    lines = [nemo_line(f"{n}", text=part, split=part) for n, part in enumerate(parts.split())]
    assert texts(write_lines(tmp_path / name, lines)) == kept.split()


def test_a_table_of_speakers_above_a_part_is_not_its_manifest(corpus):
    root = corpus("train/ana/1.wav train/bo/1.wav", {"metadata.csv": ["name,age", "ana,30"]})
    assert [u.speaker for u in read(root / "train")] == ["ana", "bo"]


def test_timit_loses_its_sample_numbers_and_dialect_regions(shared):
    root = shared / "cases/timit-layout/TIMIT"
    expected = [("Open the gate.", "FAAA0"), ("Open the gate.", "MBBB0"), ("The kettle is warm.", "FCCC0")]
    assert [(u.text, u.speaker) for u in read(root)] == expected
    assert [(u.text, u.speaker) for u in read(root / "TEST")] == [("Leave it there.", "MDDD0")]


def test_numbers_that_were_spoken_stay(corpus):
    lines = {"a.txt": ["0 1600 Open."], "b.txt": ["0 8000 is the code"], "dr1/faaa0/c.txt": ["0 9999 Shut."]}
    assert texts(corpus("a.wav b.wav dr1/faaa0/c.wav", lines)) == ["Open.", "0 8000 is the code", "Shut."]


def test_ljspeech_gives_its_last_column(shared):
    assert texts(shared / "cases/ljspeech-layout/voice") == ["Room four is free.", '"Come in, she said.']


@pytest.mark.parametrize(
    ("line", "speaker"),
    [("a|Go on.", ""), ("wavs/a.wav|Go on.|", ""), ("a|ana|Go on.", "ana"), ("a.wav|Go on.|7", "7")],
)
def test_imitations_of_ljspeech_have_other_columns(corpus, line, speaker):
    (found,) = read(corpus("wavs/a.wav", {"metadata.csv": [line]}))
    assert (found.text, found.speaker) == ("Go on.", speaker)


def test_columns_that_cannot_be_told_apart_are_refused(corpus):
    assert "names the columns" in refusal(corpus("wavs/a.wav", {"metadata.csv": ["a|ana|en|Go on."]}))


@pytest.mark.parametrize("separator", ",;\t")
def test_ljspeech_saved_as_a_table_is_told_the_header_that_works(corpus, separator):
    header, row = f"path{separator}text", f"clip-1{separator}Go on."
    assert f"`{header}`" in refusal(corpus("wavs/clip-1.wav", {"metadata.csv": [row]}))
    assert texts(corpus("", {"metadata.csv": [header, row]})) == ["Go on."]


def test_fairseq_lists_take_their_texts_from_beside_them(shared, corpus):
    assert [(u.text, u.duration) for u in read(shared / "cases/fairseq-list/train.tsv")] == [("LOW TONE", 1)]
    root = corpus(
        "a.wav b.wav", {"dev.tsv": ["/elsewhere", "a.wav\t1600", "b.wav\t1600"], "dev.ltr": ["G O | O N |", ""]}
    )
    assert [(u.text, u.duration) for u in read(root / "dev.tsv")] == [("GO ON", 0.1), ("", 0.1)]
    write_lines(root / "dev.wrd", ["GO ON"])
    assert "1 line, but dev.tsv lists 2" in refusal(root / "dev.tsv")


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("label.txt", ["b 好 ok", "a go on, then"]),
        ("text", ["a\tgo on, then", "b\t好 ok", "gone\tnothing"]),
        ("wav/transcripts.txt", ["a.wav|go on, then", "wav/ana/b.wav,好 ok"]),
        ("TRANS.txt", ["UtteranceID\tSpeakerID\tTranscription", "a.wav\tana\tgo on, then", "b.wav\tana\t好 ok"]),
        ("what_was_said.txt", ["a go on, then", "b 好 ok"]),
        ("prompts.txt", ['( a "go on, then" )', '( b "好 ok" )']),
    ],
)
def test_one_list_gives_a_folder_its_transcripts(corpus, caplog, name, lines):
    root = corpus(
        "wav/ana/a.wav wav/ana/b.wav wav/ana/c.wav", {name: lines, "README.txt": ["a corpus of tones"] + ["."] * 2}
    )
    assert [(u.id, u.text) for u in read(root)] == [("wav/ana/a", "go on, then"), ("wav/ana/b", "好 ok")]
    assert "1 recording has no transcript" in caplog.text


def test_aishell_shares_one_list_among_its_parts(corpus):
    lines = {"transcript/aishell_transcript_v0.8.txt": ["A 你 好", "B 再 见", "C 谢 谢"]}
    root = corpus("wav/train/S01/A.wav wav/train/S02/B.wav wav/test/S03/C.wav", lines)
    assert [(u.text, u.speaker) for u in read(root)] == [("你 好", "S01"), ("再 见", "S02")]
    assert texts(root / "wav/test") == ["谢 谢"]


def test_other_lists_are_no_transcripts_and_an_edited_list_is_read_again(corpus):
    root = corpus("a.wav b.wav", {"utt2spk.txt": ["a ana", "b bo"], "lengths.txt": ["a 0.1 0.2", "b 0.1 0.2"]})
    assert texts(root) == ["", ""]
    for word in ("yes", "no"):
        write_lines(root / "label.txt", [f"a {word}", "b maybe"])
        assert texts(root) == [word, "maybe"]


@pytest.mark.parametrize(
    ("lines", "words"), [(["a yes", "a no"], "another transcript"), (["a\tfemale\tyes please"], "which column")]
)
def test_a_list_that_leaves_doubt_is_refused(corpus, lines, words):
    assert words in refusal(corpus("a.wav", {"label.txt": lines}))


def test_a_table_of_facts_does_not_stop_a_folder_of_speakers_or_noise(corpus):
    folder = corpus("ana/x1.wav bo/x2.wav", {"labels.txt": ["x1\tfemale\t31", "x2\tmale\t45"]})
    assert [(u.speaker, u.text) for u in read(folder)] == [("ana", ""), ("bo", "")]
