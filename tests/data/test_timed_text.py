"""Long recordings with subtitles, TextGrids and ELAN files."""

import numpy as np
import pytest
import soundfile
from videos import write_video

from descant.data.index import Index
from descant.data.readers import Entry, Manifest, read_entries
from descant.errors import DescantError
from descant.transcripts.subtitles import to_srt, to_vtt
from descant.transcripts.transcript import Transcript, Word


def record(path, seconds=30):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.zeros(seconds * 1000), 1000)
    return path


@pytest.fixture
def talk(tmp_path):
    """Writes a file beside 30 s of audio."""
    record(tmp_path / "talk.wav")

    def write(suffix, text, encoding="utf-8"):
        (file := tmp_path / f"talk.{suffix}").write_bytes(text.encode(encoding))
        return file

    return write


def read(path):
    """(start, end, text, speaker) of each row, and all that is said about the reading."""
    entries = list(read_entries(manifest := Manifest(path)))
    faults = [each for each in entries if not isinstance(each, Entry)]
    assert [fault for fault in faults if not fault.is_warning] == []
    rows = [each.utterance for each in entries if isinstance(each, Entry)]
    told = "\n".join([*manifest.remarks, *map(str, faults)])
    return [(row.offset, round(row.offset + row.duration, 3), row.text, row.speaker) for row in rows], told


def srt(*cues):
    return "".join(
        f"{number}\n00:00:{start:06.3f} --> 00:00:{end:06.3f}\n".replace(".", ",") + f"{text}\n\n"
        for number, (start, end, text) in enumerate(cues, 1)
    )


def vtt(*cues):
    return "WEBVTT\n\n" + "".join(f"00:{start:06.3f} --> 00:{end:06.3f}\n{text}\n\n" for start, end, text in cues)


def textgrid(tiers, short=False):
    """A tier of pairs is one of points."""
    lines = ["xmin = 0", "xmax = 30", "tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for number, (name, rows) in enumerate(tiers.items(), 1):
        is_points = len(rows[0]) == 2
        kind, plural = ("TextTier", "points") if is_points else ("IntervalTier", "intervals")
        lines += [f"item [{number}]:", f'class = "{kind}"', f'name = "{name}"', "xmin = 0", "xmax = 30"]
        lines.append(f"{plural}: size = {len(rows)}")
        for place, (*times, text) in enumerate(rows, 1):
            keys = ("number", "mark") if is_points else ("xmin", "xmax", "text")
            values = *times, '"' + text.replace('"', '""') + '"'
            lines += [f"{plural} [{place}]:", *(f"{key} = {value}" for key, value in zip(keys, values, strict=True))]
    if short:
        lines = [line.partition(" = ")[2] or "<exists>" for line in lines if not line.endswith("]:")]
    return 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n' + "\n".join(
        line if short else f"    {line} " for line in lines
    )


def elan(*tiers, media=""):
    """Each tier is its attributes, then (start, end, text) in seconds or (the id of another annotation, text)."""
    slots, body = '<TIME_SLOT TIME_SLOT_ID="tNone"/>', ""
    slots += "".join(f'<TIME_SLOT TIME_SLOT_ID="t{second}" TIME_VALUE="{second}000"/>' for second in range(30))
    for letter, (attributes, *rows) in zip("abcdefg", tiers, strict=False):
        body += f"<TIER {attributes}>\n"
        for number, (*where, text) in enumerate(rows):
            tag = "ALIGNABLE_ANNOTATION" if len(where) == 2 else "REF_ANNOTATION"
            form = 'TIME_SLOT_REF1="t{}" TIME_SLOT_REF2="t{}"' if len(where) == 2 else 'ANNOTATION_REF="{}"'
            value = f"<ANNOTATION_VALUE>{text}</ANNOTATION_VALUE>"
            body += f'<ANNOTATION><{tag} ANNOTATION_ID="{letter}{number}" {form.format(*where)}>{value}</{tag}>'
            body += "</ANNOTATION>\n"
        body += "</TIER>\n"
    return (
        f'<?xml version="1.0" encoding="UTF-8"?>\n<ANNOTATION_DOCUMENT>\n<HEADER TIME_UNITS="milliseconds">{media}'
        f"</HEADER>\n<TIME_ORDER>{slots}</TIME_ORDER>\n{body}</ANNOTATION_DOCUMENT>\n"
    )


CUES = [(1, 2, 'Say "café", 한국.'), (3, 5, "It was\n1984")]
FORMS = {
    "srt": srt(*CUES),
    "vtt": vtt(*CUES),
    "TextGrid": textgrid({"sentences": [(0, 1, ""), *CUES]}),
    "textgrid": textgrid({"sentences": [(0, 1, ""), *CUES]}, short=True),
    "eaf": elan(('TIER_ID="default"', *CUES)),
}


@pytest.mark.parametrize("suffix", FORMS)
@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_each_form_gives_the_same_rows_however_it_was_saved(talk, suffix, encoding, ending):
    file = talk(suffix, FORMS[suffix].rstrip().replace("\n", ending), encoding)
    expected = [(1, 2, 'Say "café", 한국.', ""), (3, 5, "It was 1984", "")], ""
    assert read(file) == read(file.parent) == expected
    assert [(row.id, row.source) for row in Index.open(file)][1] == ("talk@3.0", str(file.with_suffix(".wav")))


@pytest.mark.parametrize(
    ("written", "text", "speaker"),
    [
        ('{\\an8}<i>Tom</i> &amp;\n<font color="red">Jerry</font>', "Tom & Jerry", ""),
        ("if a < b and c > d, R&D", "if a < b and c > d, R&D", ""),
        ("- [door slams] Who?\n- (softly) Me.", "Who? Me.", ""),
        ("It was (I think) fine (laughs)", "It was (I think) fine", ""),
        (">> ANN: ♪ Hello ♪", "Hello", "ANN"),
        ("ANN (V.O.): Hello", "Hello", "ANN"),
        ("[SPEAKER_00]: Hello", "Hello", "SPEAKER_00"),
        ("[Radio: static] Hello", "Hello", ""),
        ("HERE IS THE PLAN: GO", "HERE IS THE PLAN: GO", ""),
        ("今天天气，\n很好 是的", "今天天气，很好 是的", ""),
        ("Remember: -5 degrees", "Remember: -5 degrees", ""),
        ("<ruby>漢<rt>かん</rt></ruby>字", "漢字", ""),
        ("<v.loud Ann Lee>Hello<00:01.500><c> there</c></v>", "Hello there", "Ann Lee"),
        ("<v Ann>Yes?\n<v Bob>No.", "Yes? No.", ""),
        ("42", "42", ""),
        ("At 10:30 --> go", "At 10:30 --> go", ""),
    ],
)
@pytest.mark.parametrize("form", [srt, vtt])
def test_only_the_words_of_a_subtitle_are_its_text(talk, form, written, text, speaker):
    assert read(talk(form.__name__, form((1, 2, written), (3, 4, "end"))))[0][0] == (1, 2, text, speaker)


@pytest.mark.parametrize(("suffix", "write"), [("srt", to_srt), ("vtt", to_vtt)])
def test_descants_own_subtitles_read_back(talk, suffix, write):
    file = talk(suffix, write(Transcript("a<b &c", [Word("a<b", 1, 2, 1), Word("&c", 2, 3, 1)])))
    assert read(file)[0] == [(1, 4, "a<b &c", "")]


def test_names_comments_and_styles_of_webvtt_are_no_text(talk):
    blocks = "WEBVTT x\nKind: captions", "STYLE\n::cue {}", "first\n00:01.000 --> 00:02.000 line:0\nAnn Lee: one"
    blocks += "NOTE not\nsaid", "second\n00:00:03.000 --> 00:00:04.000\nBob: two"
    assert read(talk("vtt", "\n \n".join(blocks)))[0] == [(1, 2, "one", "Ann Lee"), (3, 4, "two", "Bob")]


def test_what_is_left_out_or_changed_is_counted(talk):
    cues = [(1, 2, "[Music]"), (2, 3, "♪♪"), (3, 4, "a [ __ ] b"), (5, 5, "instant"), (6, 9, "one"), (6, 9, "one")]
    cues += [(8, 10, "two"), (29, 31, "lingers"), (29.9, 35, "cut off"), (40, 41, "beyond")]
    rows, told = read(talk("srt", srt(*cues)))
    assert rows == [(6, 9, "one", ""), (8, 10, "two", ""), (29, 30, "lingers", "")]
    twice = "without words", "left out for lying outside"
    once = "cue with inaudible", "cue left out, as the end", "duplicate cue", "cue overlapping", "cue shortened"
    assert all(f"2 cues {words}" in told for words in twice) and all(f"1 {words}" in told for words in once)


def test_rolling_captions_give_each_line_once_and_real_repeats_stay(talk):
    rolling = [(1, 3, " \nso<00:02.000><c> yes</c>"), (3, 3.01, "so yes\n "), (3.01, 5, "so yes\nno")]
    rolling += [(5, 5.01, "no\n "), (5.01, 7, "no\nno"), (7, 7.01, " \n "), (9, 10, " \nend")]
    expected = [(1, 3, "so yes", ""), (3.01, 5, "no", ""), (5.01, 7, "no", ""), (9, 10, "end", "")]
    assert read(talk("vtt", vtt(*rolling)))[0] == read(talk("srt", srt(*rolling)))[0] == expected
    staying = srt((1, 5, "a"), (3, 7, "b"), (5, 9, "c"), (7, 9, "d"))
    assert [row[:2] for row in read(talk("srt", staying))[0]] == [(1, 3), (3, 5), (5, 7), (7, 9)]
    assert len(read(talk("srt", srt((1, 2, "No."), (2, 3, "No."), (3, 4, "No."))))[0]) == 3


@pytest.mark.parametrize("short", [False, True])
def test_tiers_are_speakers_unless_they_hold_something_else(talk, short):
    tiers = {
        "Ann": [(-0.5, 5e-05, ""), (5e-05, 3, "so [well] <laugh> yes"), (3, 4, "sil"), (4, 5, "{noise}")],
        "English": [(5e-05, 3, "a translation")],
        "mots": [(number / 2, number / 2 + 0.5, "mot") for number in range(6)],
        "tier 4": [(number / 10, (number + 1) / 10, "ə") for number in range(9)],
        "Bob - words": [(10, 10.5, "one"), (10.5, 10.6, "sp"), (10.6, 11, "two"), (12, 13, "three")],
        "Bob - phones": [(10, 10.5, "W")],
        "Cy": [(second, second + 0.3, "hm") for second in range(20, 25)],
        "stress": [(1, 1.08, "T"), (2, 2.1, "T")],
        "beats": [(1, "H*")],
    }
    rows, told = read(talk("TextGrid", textgrid(tiers, short)))
    assert rows[:3] == [(5e-05, 3, "so [well] yes", "Ann"), (10, 11, "one two", "Bob"), (12, 13, "three", "Bob")]
    assert [row[2:] for row in rows[3:]] == [("hm", "Cy")] * 5
    assert all(repr(name) in told for name in tiers.keys() - {"Ann", "Cy"})


def test_words_without_a_pause_are_joined_into_phrases_that_can_be_trained_on(talk):
    words = [(number / 2, number / 2 + 0.5 - 0.1 * (number == 23), f"w{number}") for number in range(50)]
    rows, _ = read(talk("TextGrid", textgrid({"words": words})))
    assert [row[:2] for row in rows] == [(0, 11.9), (12, 25)]
    assert " ".join(row[2] for row in rows).split() == [text for *_, text in words]
    assert read(talk("TextGrid", textgrid({"words": [(0, 0.5, "你好"), (0.5, 1, "世界")]})))[0][0][2] == "你好世界"


def test_elans_dependent_tiers_are_used_only_where_they_hold_the_transcript(talk):
    document = elan(
        ('TIER_ID="A" PARTICIPANT="Ann"', (1, 2, "hola"), (2, None, "untimed"), (3, 4, "")),
        ('TIER_ID="English text" PARENT_REF="A"', ("a0", "hello")),
        ('TIER_ID="ref@Bob"', (5, 7, "story.001")),
        ('TIER_ID="ft@Bob" PARENT_REF="ref@Bob"', ("c0", "good day")),
        ('TIER_ID="tx@Bob" PARENT_REF="ref@Bob"', ("c0", "buenos"), ("c0", "días")),
        ('TIER_ID="comments"', (8, 9, "a dog barks")),
    )
    rows, told = read(talk("eaf", document))
    assert rows == [(1, 2, "hola", "Ann"), (5, 7, "buenos días", "Bob")]
    assert all(words in told for words in ("'English text'", "'ft@Bob'", "'comments'", "1 annotation without"))


@pytest.mark.parametrize("relative", ["../media/day%201.wav", "./gone.wav"])
def test_elans_linked_audio_is_found_and_its_origin_applies(tmp_path, relative):
    audio = record(tmp_path / ("notes" if "gone" in relative else "media") / "day 1.wav")
    media = '<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/x/other.wav" MIME_TYPE="video/mp4"/>'
    media += '<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/x/day 1.wav" MIME_TYPE="audio/x-wav" TIME_ORIGIN="1500" '
    record(tmp_path / "notes/other.wav")
    document = elan(('TIER_ID="A"', (1, 2, "hi")), media=f'{media}RELATIVE_MEDIA_URL="{relative}"/>')
    (tmp_path / "notes/session.eaf").write_text(document)
    for given in "notes", "notes/session.eaf":
        assert [(row.source, row.offset) for row in Index.open(tmp_path / given)] == [(str(audio), 2.5)]


@pytest.mark.parametrize(
    ("suffix", "text", "cause"),
    [
        ("srt", FORMS["srt"].replace("00:00:03,000", "00:00:3"), "line 6: cannot read the times"),
        ("srt", FORMS["srt"].replace("00:00:03,000", "-00:00:03,000"), "line 6: cannot read the times"),
        ("vtt", FORMS["vtt"].replace("00:03.000", "00:63.000"), "line 6: cannot read the times"),
        ("vtt", FORMS["vtt"].replace("was\n", "was\n\n"), "'1984' belongs to no cue"),
        ("vtt", FORMS["vtt"][6:], "must start with the word WEBVTT"),
        ("textgrid", FORMS["textgrid"][:-8], "states 3 interval"),
        ("TextGrid", FORMS["TextGrid"][:-30], "damaged"),
        ("TextGrid", "ooBinaryFile\x08TextGrid\0\0", "binary TextGrid"),
        ("eaf", FORMS["eaf"][:-30], "cannot be read as an ELAN file"),
        ("eaf", FORMS["eaf"].replace("?>", '?><!DOCTYPE x [<!ENTITY a "b">]>'), "DOCTYPE"),
    ],
)
def test_a_damaged_file_is_refused_and_not_misread(talk, suffix, text, cause):
    with pytest.raises(DescantError, match=cause):
        Index.open(talk(suffix, text))


def test_a_legacy_encoding_and_a_missing_recording_are_named(talk):
    with pytest.raises(DescantError, match="line 3: the line is not UTF-8"):
        Index.open(file := talk("srt", srt((1, 2, "café")), "cp1252"))
    with pytest.raises(DescantError, match="its recording cannot be found"):
        Index.open(file.rename(file.with_name("talk.part2.srt")))


def test_one_of_several_files_serves_a_recording_and_no_language_is_guessed(tmp_path):
    names = "a.srt", "a.fr.srt", "b.en.srt", "b.en.vtt", "c.de.srt", "c.en.srt", "d.de.srt", "d.en-orig.srt"
    for name in (*names, "e.v1.wav.SRT", "lost.srt"):
        (tmp_path / name).write_text((vtt if name.endswith("vtt") else srt)((1, 2, name)))
    for stem in "a", "b", "c", "d", "e.v1", "bare":
        record(tmp_path / f"{stem}.wav")
    rows, told = read(tmp_path)
    assert [row[2] for row in rows] == ["a.srt", "b.en.vtt", "d.en-orig.srt", "e.v1.wav.SRT"]
    assert all(name in told for name in ("a.fr.srt", "b.en.srt", "c.wav (de, en)", "d.de.srt", "lost.srt", "bare.wav"))
    assert read(tmp_path / "c.de.srt")[0] == [(1, 2, "c.de.srt", "")]


@pytest.mark.parametrize("suffix", [".mp4", ".ts"])
def test_times_are_the_players_when_a_videos_audio_starts_late(tmp_path, suffix):
    write_video(tmp_path / f"news{suffix}", 5)
    (tmp_path / "news.en.srt").write_text(srt((1, 2, "before any sound"), (5.3, 5.8, "hello")))
    (row,) = Index.open(tmp_path)
    assert (row.text, row.offset, row.duration) == ("hello", pytest.approx(0.3, abs=0.1), 0.5)


def test_folders_of_other_forms_read_as_before(tmp_path):
    for name in "ann/a", "ann/b", "bob/c":
        record(tmp_path / f"{name}.wav")
    (tmp_path / "ann/a.srt").write_text(srt((1, 2, "cue")))
    rows, told = read(tmp_path)
    assert rows == [(0, 30, "", name) for name in ("ann", "ann", "bob")] and "ignored, as too few" in told
    (tmp_path / "bob/c.srt").write_text(srt((1, 2, "cue")))
    assert read(tmp_path)[0] == [(1, 2, "cue", "ann"), (1, 2, "cue", "bob")]
    assert [row.id for row in Index.open(tmp_path, raw_names=True)] == ["ann/a", "ann/b", "bob/c"]
    (tmp_path / "ann/a.txt").write_text("whole")
    rows, told = read(tmp_path)
    assert rows == [(0, 30, "whole", "ann")] and "other transcripts" in told


@pytest.mark.parametrize("of_folder", [False, True])
def test_the_index_notices_a_changed_subtitle_and_a_changed_recording(talk, of_folder):
    file = talk("srt", srt((1, 2, "old"), (20, 21, "late")))
    given = file.parent if of_folder else file
    assert Index.open(given)[0].text == "old"
    talk("srt", srt((1, 2, "new"), (20, 21, "late")))
    assert [row.text for row in Index.open(given)] == ["new", "late"]
    record(file.with_suffix(".wav"), 10)
    assert len(Index.open(given)) == 1


def test_a_meetings_transcript_is_in_no_language_and_names_its_speakers(talk):
    file = talk("transcript.vtt", vtt((1, 2, "Lee, Ann: hi"), (3, 4, "Bob Ray (he/him): hello")))
    rows, told = read(file.parent)
    assert rows == [(1, 2, "hi", "Lee, Ann"), (3, 4, "hello", "Bob Ray")] and "language" not in told


def test_the_marks_of_corpora_are_no_words(talk):
    file = talk("TextGrid", textgrid({"Ann": [(1, 3, "well <sil> yes <$>"), (4, 6, "it was (()) there")]}))
    assert read(file)[0] == [(1, 3, "well yes", "Ann")]


def test_an_accent_may_be_stored_apart_from_its_letter(tmp_path):
    record(tmp_path / "caf\u00e9.wav")
    (tmp_path / "cafe\u0301.srt").write_text(srt((1, 2, "hi")))
    assert read(tmp_path)[0] == [(1, 2, "hi", "")]
