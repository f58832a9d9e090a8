import ast
import re
import shlex
from pathlib import Path

import pytest

from descant.errors import DescantError
from descant.messages import command_line, counted, format_duration
from descant.repeats import Fault, counting_repeats, show_counts, tell_error, warn_of, without_repeats

SOURCE = Path(__file__).parents[1] / "src" / "descant"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((0, "file"), "0 files"),
        ((1, "file"), "1 file"),
        ((1.0001, "time"), "1 time"),
        ((2.5, "time"), "2.5 times"),
        ((1234.5678, "time"), "1,235 times"),
        ((1, "process is", "processes are"), "1 process is"),
        ((1_200_000, "process is", "processes are"), "1,200,000 processes are"),
    ],
)
def test_a_noun_agrees_with_its_count(arguments, words):
    assert counted(*arguments) == words


@pytest.mark.parametrize(
    ("seconds", "words"),
    [
        (0, "0 s"),
        (0.025, "0.025 s"),
        (42.26, "42.3 s"),
        (59.99, "1 minute"),
        (0.0852 * 3600, "5.1 minutes"),
        (3599, "1 hour"),
        (5400, "1.5 hours"),
        (1200.4 * 3600, "1,200 hours"),
    ],
)
def test_a_duration_is_in_the_unit_that_suits_it(seconds, words):
    assert format_duration(seconds) == words


def test_a_command_can_be_pasted():
    words = shlex.split(command_line("transcribe", Path("-it's a $run/model"), "--lm", Path("a b")))
    assert words[1:] == ["transcribe", "./-it's a $run/model", "--lm", "a b"]


def texts_of(file):
    if file.suffix == ".html":
        return [re.sub(r"(?s)\{[{%].*?[%}]\}", "{}", file.read_text())]
    nodes = ast.walk(ast.parse(file.read_text()))
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def test_no_message_leaves_the_plural_or_the_unit_to_its_reader():
    evasive = re.compile(r"[a-z]{2}\(e?s\)|%\.\d[fg] (hours|minutes)")
    files = [*SOURCE.rglob("*.py"), *SOURCE.rglob("*.html")]
    assert len(files) > 100
    assert [(file.name, text) for file in files for text in texts_of(file) if evasive.search(text)] == []
    assert [file.name for file in files if re.search(r":,?\.\d[fg]\} (hours|minutes)", file.read_text())] == []


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("/a/my talk 1.wav does not exist", "/b c/it's.v2/other one.flac does not exist", True),
        ("a.wav has only 1.25 s of audio", "b.mp3 has only 3 s of audio", True),
        ("duplicate id 'ann': it is taken", "duplicate id 'bob b': it is taken", True),
        ("/a/1.wav does not exist", "/a/2.wav is empty", False),
        ("/a/1 does not exist", "/a/2 is empty", False),
        ('the field "text" is missing', 'the field "duration" is missing', False),
        ("'a' has no line in /data/text", "'a' is not in /data/text", False),
    ],
)
def test_faults_are_alike_if_only_their_particulars_differ(first, second, same):
    assert (Fault("x", first).kind == Fault("y", second).kind) == same


def test_many_faults_of_a_kind_are_one_message_and_a_few_are_shown_in_full():
    faults = [Fault(f"u{number}", f"/a/{number}.wav does not exist") for number in range(50)]
    faults += [Fault(f"e{number}", f"/a/e{number}.wav is empty") for number in range(3)]
    many, *few = without_repeats(faults)
    assert many.startswith("/a/0.wav does not exist\n") and "occurs 50 times, also for u1, u2" in many
    assert many.endswith("u10 and 39 more.")
    assert few == [fault.message for fault in faults[50:]]


def test_long_work_shows_the_first_fault_at_once_and_the_count_later(caplog):
    with counting_repeats():
        for step in range(50):
            warn_of(f"step {step}", f"Step {step} is skipped.")
        assert caplog.messages == ["Step 0 is skipped."]
        show_counts()
        show_counts()
        assert len(caplog.messages) == 2 and "occurs 50 times" in caplog.messages[1]
        warn_of("step 99", "Step 99 is skipped.")
    assert len(caplog.messages) == 3 and "occurs 51 times" in caplog.messages[2]


def test_counts_are_shown_when_the_work_is_interrupted(capsys):
    with pytest.raises(KeyboardInterrupt), counting_repeats():
        for name in "a.wav", "b.wav":
            tell_error(name, DescantError(f"{name} is empty"))
        raise KeyboardInterrupt
    assert capsys.readouterr().err == "Error: a.wav is empty\nError: b.wav is empty\n"
