"""Tables, and JSON with the same column names."""

import csv
import json

import pytest
from data_samples import cut, nemo_line, read, refusal, tone, write_audio, write_lines
from hypothesis import given
from hypothesis import strategies as st

from descant.data.readers import Entry, Manifest, ManifestError, read_entries


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    for name in ("a.wav", "b.wav", "other/a.wav", "clips/c.mp3", "clips/d.mp3"):
        write_audio(folder / name, tone(2, 8000), 8000)
    return folder


@pytest.fixture
def table(folder, tmp_path):
    return lambda *lines: write_lines(folder / tmp_path.name, lines)


def spans(path):
    return [(u.id, u.offset, u.duration) for u in read(path)]


def test_cells_stay_text_and_ids_come_from_file_names(table, folder):
    path = table("File Name, Notes, Transcript, Speaker", "a.wav, x, null, 007", "other\\a.wav,,NA", "b,,$5 {x}, 1.0")
    assert [(u.id, u.source, u.duration, u.text, u.speaker) for u in read(path)] == [
        ("a", str(folder / "a.wav"), 2, "null", "007"),
        ("a#2", str(folder / "other/a.wav"), 2, "NA", ""),
        ("b", str(folder / "b.wav"), 2, "$5 {x}", "1.0"),
    ]


@pytest.mark.parametrize(
    "lines",
    [
        ["path,start,end", "a.wav,0.5,1.25"],
        ["path,offset,duration", "a.wav,.5,0.75"],
        ["sep=;", "Path;Start (s);Stop (s)", "a.wav;0,500;1,250"],
        ["path|start_ms|end_ms", "a.wav|500|1250"],
        ["path\tstart time\tend time", "a.wav\t0:00.5\t00:00:01,25"],
        ["path,start,end", 'a.wav,"0,5","1,250"'],
        ["wav, duration, start, stop", "$data_folder/a.wav, 2.0, 4000, 10000.0"],
        [{"wav": "a.wav", "start": 0.5, "end": "1.25"}],
        ['[{"wav": {"file": "{data_root}/a.wav", "start": 4000, "stop": 10000}, "length": 2}]'],
    ],
)
def test_every_way_to_mark_a_segment_agrees(table, lines):
    assert [span[1:] for span in spans(table(*lines))] == [(0.5, 0.75)]


def test_speechbrain_stops_that_are_absent_or_at_the_start_mean_the_end(table):
    path = table("ID,duration,wav,start,stop", "x,2,a.wav,4000,4000", "y,2,a.wav,8000,", "z,2,a.wav,0,0")
    assert spans(path) == [("x", 0.5, 1.5), ("y", 1, 1), ("z", 0, 2)]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["path,start,stop", "a.wav,0.5,1.5"], 'name the column "end"'),
        (["path,start,stop", "a.wav,1,2"], 'name the column "end"'),
        (["path;start;stop", "a.wav;0;480.000"], "in plain digits"),
        (["path\tduration", "a.wav\t1,250"], "may mark decimals or thousands"),
        (["path,duration", "a.wav,nan"], 'the field "duration"'),
        (["path,start,end", "a.wav,2,1"], "after the start"),
        (["path,text", "a.wav,yes, indeed"], "3 cells"),
        (["path,text", ",hi"], '"path" is missing'),
        (["path,duration", "Total,12"], "'Total' is not the name of an audio file"),
        (["path,text", 'a.wav,"open', 'b.wav,closed"'], "not closed"),
        (["path,text", "https://example.org/a.wav,hi"], "URL"),
        (["Title", "path,Text,text"], "two columns are named"),
    ],
)
def test_a_doubtful_row_is_refused_by_line(table, lines, words):
    message = refusal(table(*lines))
    assert "line 2: " in message
    assert words in message


def test_a_table_without_rows_or_transcripts_says_so(table, caplog):
    assert "is empty" in refusal(table("path,Abschrift"))
    assert "no column holds a transcript; ignored: 'Abschrift'" in caplog.text


def test_a_repeated_header_is_no_row_and_a_row_above_it_is_reported(table, caplog):
    assert [u.id for u in read(table("x.wav,hi", "path,text", "a.wav,hi", "path,text", "b.wav,ho"))] == ["a", "b"]
    assert "line 1: the line names an audio file" in caplog.text


def test_a_stray_quotation_mark_swallows_nothing(table):
    path = table("path\ttext", 'a.wav\t"Open', 'b.wav\t"So," he said', 'b.wav\t"two', 'lines"', 'b.wav\tend"')
    assert [u.text for u in read(path)] == ['"Open', '"So," he said', "two\nlines", 'end"']


def test_common_voice_has_no_quoting_and_lists_durations_apart(table, folder):
    path = table("client_id\tpath\tsentence", 's\tc.mp3\t"Quoted."', 's\td\t"Never closed', 's\tc\t"Say ""hi"""')
    assert [(u.source, u.text) for u in read(path)] == [
        (str(folder / "clips/c.mp3"), '"Quoted."'),
        (str(folder / "clips/d.mp3"), '"Never closed'),
        (str(folder / "clips/c.mp3"), 'Say "hi"'),
    ]
    assert read(write_lines(folder / "tab", ["client_id\tpath\tsentence\tage", 's\tc\t"a\tb"\t']))[0].text == "a\tb"
    write_lines(folder / "clip_durations.tsv", ["clip\tduration[ms]", "c.mp3\t1990"])
    assert [u.duration for u in read(path)] == [1.99, 2, 1.99]
    assert "Give one of its tables" in refusal(folder)


@given(
    st.lists(st.text('ab ,;\t"\n\u2028가', max_size=8), min_size=1, max_size=4), st.sampled_from(",;\t"), st.booleans()
)
def test_whatever_a_spreadsheet_writes_comes_back(folder, tmp_path_factory, texts, separator, text_first):
    path = tmp_path_factory.mktemp("sheet") / "t.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, ["path", "text"][:: -1 if text_first else 1], delimiter=separator)
        writer.writeheader()
        writer.writerows({"path": "a.wav", "text": text} for text in texts)
    assert [u.text for u in read(path, folder)] == [text.strip() for text in texts]


@given(st.lists(st.text('a.,;\t"1-:{}[] \0', max_size=12), max_size=4))
def test_any_rows_give_utterances_or_placed_errors(folder, tmp_path_factory, rows):
    for header in ("path,start,stop", "path\tend", '{"x": {', "["):
        path = write_lines(tmp_path_factory.mktemp("odd") / "t", [header, *(f"a.wav{row}" for row in rows)])
        entries = list(read_entries(Manifest(path, folder)))
        assert entries
        assert all(isinstance(entry, Entry | ManifestError) and entry.place.file == path for entry in entries)


@pytest.mark.parametrize("line", [nemo_line(), cut(), {"key": "k", "wav": "a.wav", "txt": ""}])
@pytest.mark.parametrize(
    "save",
    [
        lambda line: json.dumps([line]),
        lambda line: json.dumps([line], indent=1),
        lambda line: json.dumps(line, indent=2),
    ],
)
def test_json_may_be_an_array_or_spread_over_lines(table, line, save):
    assert read(table(save(line))) == read(table(line))


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["{", '"x": {"wav": "a.wav"},', '"x": {"wav": "b.wav"}', "}"], "line 3: duplicate id 'x'"),
        (["{", '"x": {"wav": "a.wav"},', '"y": {"wav": "b.wav", "length": -1}}'], "line 3: the field"),
        (["{", '"x": {"wav": "a.wav"},', '"y": {"wav": "b.'], "line 3: the file is not valid JSON"),
        (["{", '"x": {"wav": "a.wav"},', '"y": 3}'], "line 3: each utterance must be a JSON object"),
        (['[{"wav": "a.wav"}]', '[{"wav": "b.wav"}]'], "line 2: the JSON document has ended"),
        (['[{"wav": "a.wav"},', "[" * 100_000], "line 2: the value is nested too deeply"),
    ],
)
def test_a_fault_in_a_json_document_has_its_line(table, lines, words):
    assert words in refusal(table(*lines))
