import pytest

from descant.errors import DescantError
from descant.transcripts.rttm import read_rttm, read_uem, to_rttm, to_uem
from descant.transcripts.subtitles import to_srt, to_vtt
from descant.transcripts.transcript import RankedTranscript, Transcript, Word
from descant.transcripts.turns import Diarisation, Turn, dialogue

LINE = "SPEAKER talk 1 0.5 2 <NA> <NA> ann <NA> <NA>"
SAID = Transcript("a b c d", [Word(word, start, start + 0.4, 1) for start, word in enumerate("abcd")])


def test_names_with_spaces_stay_one_field(tmp_path):
    (tmp_path / "a.rttm").write_text(to_rttm({"my talk": [Turn("Ann\u00a0de Vries\n", 0.1, 0.3)]}))
    (tmp_path / "a.uem").write_text(to_uem({"my talk": [(0, 1.5)]}))
    assert read_rttm(tmp_path) == {"my_talk": [Turn("Ann_de_Vries_", 0.1, 0.3)]}
    assert read_uem(tmp_path / "a.uem") == {"my_talk": [(0, 1.5)]}


def test_a_name_is_not_written_as_a_comment(tmp_path):
    (tmp_path / "a.rttm").write_text(to_rttm({";;a": [Turn(";;b", 0, 1)]}))
    assert read_rttm(tmp_path) == {"_a": [Turn("_b", 0, 1)]}


def test_an_editors_hidden_copy_is_not_part_of_the_reference(tmp_path):
    (tmp_path / ".ipynb_checkpoints").mkdir()
    (tmp_path / ".ipynb_checkpoints" / "a-checkpoint.rttm").write_text(LINE.replace("ann", "old"))
    (tmp_path / "a.rttm").write_text(LINE)
    assert read_rttm(tmp_path) == {"talk": [Turn("ann", 0.5, 2.5)]}


def test_a_folder_gives_its_uem_files(tmp_path):
    (tmp_path / "a.rttm").write_text(LINE)
    with pytest.raises(DescantError, match=r"holds no \.uem files"):
        read_uem(tmp_path)
    (tmp_path / "dev.uem").mkdir()
    (tmp_path / "dev.uem" / "a.uem").write_text("a 1 0 1")
    (tmp_path / "b.UEM").write_text("b 1 2 3")
    assert read_uem(tmp_path) == {"a": [(0, 1)], "b": [(2, 3)]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_comments_other_types_and_habits_of_editors_are_read(tmp_path, encoding):
    other = "SPKR-INFO talk 1 <NA> <NA> <NA> unknown ann <NA>"
    lines = [";; a comment", "", other, LINE.replace(" ", "\t") + " ;; more", "speaker talk 1 3 1 <NA> <NA> 김 0.9"]
    (tmp_path / "a.rttm").write_bytes("\r\n".join(lines).encode(encoding))
    assert read_rttm(tmp_path / "a.rttm") == {"talk": [Turn("ann", 0.5, 2.5), Turn("김", 3, 4)]}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0.5", "0,5", "'0,5' is not a time"),
        (" 2 ", " -2 ", "'-2' is not a time"),
        ("0.5", "nan", "'nan' is not a time"),
        ("ann", "ann lee", "a space"),
        ("ann <NA>", "ann lee", "a space"),
        (" ann <NA> <NA>", "", "too few fields"),
        ("SPEAKER", "SPAEKER", "not a type"),
    ],
)
def test_a_bad_line_is_named(tmp_path, old, new, cause):
    (tmp_path / "a.rttm").write_text(f"{LINE}\n{LINE.replace(old, new)}\n")
    with pytest.raises(DescantError, match=f"a.rttm, line 2: .*{cause}"):
        read_rttm(tmp_path / "a.rttm")


def test_a_word_gets_the_nearest_turn():
    turns = [Turn("ann", 0.5, 1.0), Turn("bob", 2.5, 2.9), Turn("ann", 2.9, 3.1)]
    assert list(dialogue(Diarisation(turns).add_speakers(SAID))) == ["ann: a b", "bob: c", "ann: d"]
    assert list(dialogue(Diarisation([]).add_speakers(SAID))) == ["unknown: a b c d"]
    assert list(dialogue(SAID)) == ["a b c d"]


def test_a_cue_has_one_speaker_whose_name_stays_text():
    named = Diarisation([Turn("<b>A&\n", 0, 2), Turn("Bo Li", 2, 4)]).add_speakers(SAID)
    assert to_vtt(named).split("\n")[3::3] == ["<v &lt;b&gt;A&amp;\\n>a b", "<v Bo Li>c d"]
    assert to_srt(named).split("\n")[2::4] == ["<\u2060b>A&\\\u2060n: a b", "Bo Li: c d"]


def test_every_transcript_of_an_n_best_list_gets_the_speakers():
    ranked = RankedTranscript.of([(-1, SAID), (-2, Transcript("a", SAID.words[:1]))], 2)
    found = Diarisation([Turn("ann", 0, 4)]).add_speakers(ranked)
    assert [list(dialogue(each)) for each in (found, *found.nbest)] == [["ann: a b c d"]] * 2 + [["ann: a"]]
