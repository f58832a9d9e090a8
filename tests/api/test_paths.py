from pathlib import Path

import pytest

import descant
from descant.api.planning import plan
from descant.errors import DescantError

CALLS = {
    "load": descant.load,
    "info": descant.info,
    "report": descant.report,
    "recipe": lambda path: plan(path, train="absent.jsonl"),
    "manifest": lambda path: plan("ecapa-tiny", train=path),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize(("path", "cause"), [("~no-such-user/run", "~no-such-user"), ("x" * 256, "255 bytes")])
def test_a_path_that_cannot_exist_gets_a_clear_error(call, path, cause):
    with pytest.raises(DescantError, match=cause):
        call(path)


def test_a_name_that_starts_with_a_tilde_is_read_like_any_other(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("~backup.yaml").write_text("extends: ecapa-tiny\nseed: 5\n")
    assert descant.info("~backup.yaml")["settings"]["seed"] == 5
