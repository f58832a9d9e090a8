import pytest

from descant.data import trials as trials_module
from descant.data.trials import draw_trials, find_trials
from descant.data.utterance import Utterance
from descant.errors import DescantError

UTTERANCES = [
    Utterance(id=f"{speaker}-{video}", source=f"/vox/aac/{speaker}/{video}/00001.m4a", duration=1, speaker=speaker)
    for speaker in ("ann", "bo")
    for video in ("x", "y z", "w")
]


def found(tmp_path, content, utterances=UTTERANCES):
    (path := tmp_path / "trials").write_bytes(content if isinstance(content, bytes) else content.encode())
    trials = find_trials(path, utterances)
    sides = [[trials.members[name] for name in pair] for pair in trials.pairs]
    return [(*pair, label) for pair, label in zip(sides, trials.is_target.tolist(), strict=True)]


@pytest.mark.parametrize(
    "content",
    [
        "1 ann/x/00001.m4a ann/w/00001.m4a\n0 ann/x/00001.m4a bo/w/00001.m4a\n",
        "1 ann/x/00001.wav ./ann/w/00001.wav\n0 ann\\x\\00001 /vox/aac/bo/w/00001.m4a",
        "\ufeffann-x  ann-w TARGET\r\n\r\nann-x\tbo-w\tNonTarget\r\n",
        "Label;Enrol;Test\n1;ann-x;ann-w\n;;\n0;ann-x;bo-w;\n",
        'enrol, test, label\n"ann-x", "ann-w", 1\nann-x, bo-w, 0\n',
        "1 ann-x ann-w\n0 ann-x bo-w".encode("utf-16"),
        "modelid segmentid targettype\nann-x ann-w target\nann-x bo-w nontarget",
        "test,enrol,target\nann-w,ann-x,1\nbo-w,ann-x,0",
        "file1 file2 same\nann-x ann-w 1\nann-x bo-w 0",
        "file1 file2 target\nann-x ann-w 1\nann-x bo-w 0",
        "utt_a,utt_b,target\nann-x,ann-w,target\nann-x,bo-w,nontarget",
        "target left right\n1 ann-x ann-w\n0 ann-x bo-w",
        "label,wav1,wav2\n1,ann-x,ann-w\n0,ann-x,bo-w",
    ],
)
def test_lists_as_people_save_them_read_alike(tmp_path, content):
    assert found(tmp_path, content) == [([0], [2], True), ([0], [5], False)]


def test_names_may_hold_spaces_or_look_like_labels(tmp_path):
    assert found(tmp_path, "1\tann/y z/00001.wav\tann-y z") == [([1], [1], True)]
    numbered = [Utterance(id=str(number), source=f"/{number}x.wav", duration=1) for number in range(2)]
    assert found(tmp_path, "1 0 nontarget", numbered) == [([1], [0], False)]


def test_a_speaker_is_enrolled_without_the_test_recordings(tmp_path, caplog):
    assert found(tmp_path, "ann ann-w target\nbo ann-w nontarget") == [([0, 1], [2], True), ([3, 4, 5], [2], False)]
    assert not caplog.records
    assert found(tmp_path, "ann ann-x target", UTTERANCES[:1]) == [([0], [0], True)]
    assert "the EER will be too low" in caplog.text


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("", "no trials"),
        ("1 ann-x ann-w\nann-x ann-w\n", r"2.*is not a trial"),
        ("an-x an-w target\nann-x bo-w nontarget", "does not hold: 'an-x'"),
        ("2 ann-x ann-w", "is not a trial"),
        ("ann-x ann-w targt\nann-x bo-w nontarget", r"line 1.*is not a trial"),
        ("ann-x ann-w nontargett\nann-x bo-w nontarget", r"line 1.*is not a trial"),
        ("l test/ann-x test/ann-w\n0 ann-x bo-w", r"line 1.*is not a trial"),
        ("enrol/ann-x test/ann-w tagret\nann-x bo-w nontarget", r"line 1.*is not a trial"),
        ("1 ann-x cy-w", "does not hold: 'cy-w'"),
        ("1 ann-x x/00001.wav", "could be several"),
        (b"1 ann-x \xe9", "UTF-8"),
    ],
)
def test_bad_lists_are_refused_by_cause(tmp_path, content, problem):
    with pytest.raises(DescantError, match=problem):
        found(tmp_path, content)


def test_drawn_trials_are_all_pairs_or_a_fixed_sample_of_both_kinds(monkeypatch):
    trials = draw_trials(UTTERANCES)
    assert (len(trials.pairs), trials.is_target.sum()) == (15, 6)
    monkeypatch.setattr(trials_module, "MAX_DRAWN", 200)
    many = [Utterance(id=str(row), source="", duration=1, speaker=f"s{row % 90}") for row in range(500)]
    sample = draw_trials(many)
    assert sample.pairs.tolist() == draw_trials(many).pairs.tolist()
    assert [first != second and (first - second) % 90 == 0 for first, second in sample.pairs] == list(sample.is_target)
    assert 60 < sample.is_target.sum() < 110 < len(sample.pairs) <= 200


@pytest.mark.parametrize("utterances", [UTTERANCES[:3], UTTERANCES[2:4], [Utterance(id="a", source="", duration=1)]])
def test_trials_need_speakers_who_differ_and_one_who_recurs(utterances):
    with pytest.raises(DescantError, match="Trials cannot be drawn"):
        draw_trials(utterances)


def test_a_first_trial_that_looks_like_a_heading_is_kept(tmp_path):
    utterances = [Utterance(id=f"utt{number}", source=f"/{number}.wav", duration=1) for number in (1, 2, 3)]
    assert len(found(tmp_path, "utt1 utt2 target\nutt1 utt3 nontarget", utterances)) == 2
    with pytest.raises(DescantError, match="does not hold: 'utt2'"):
        found(tmp_path, "utt1 utt2 target\nutt1 utt3 nontarget", utterances[::2])
