"""ELAN's annotation format, EAF.

It is read as plain XML. pympi-ling opens the file itself, whatever entities it declares, and fails on valid files whose
ids have no digits or that name no schema.
"""

import re
from collections import defaultdict, deque
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from descant.data.readers.entries import ManifestError, Place, excerpt
from descant.data.readers.lines import Line
from descant.data.readers.timed.cues import Cue, Finding, Tally
from descant.data.readers.timed.tiers import NOT_SPEECH, TRANSCRIPT_NAME, Tier, holds_no_speech, speech_of

DEPENDENT = Finding("dependent tier", "ignored, such as a translation")
UNTIMED = Finding("annotation", "without times left out", "Align them in ELAN.")

_SAVE_AGAIN = "Open it in ELAN, and save it again."
_URL_START = re.compile(r"^file:(//localhost|//)?", re.IGNORECASE)

Span = tuple[float, float]


class Link(NamedTuple):
    paths: list[str]
    """Where the recording may be, the likeliest first."""
    origin: float
    """The second of the recording at which the annotations' clock starts."""
    is_audio: bool


class _WithoutDoctype(ElementTree.TreeBuilder):
    def doctype(self, *_: object) -> None:
        raise ValueError("it has a DOCTYPE, which ELAN does not write, and whose entities could be of any size")


def linked_media(file: Path, lines: list[Line]) -> list[Link]:
    """Audio before video. A project that was moved has its media beside it, so the absolute path comes last."""
    links = []
    for media in _parse(file, lines).iterfind("HEADER/MEDIA_DESCRIPTOR"):
        urls = (media.get(name, "") for name in ("RELATIVE_MEDIA_URL", "MEDIA_URL"))
        relative, absolute = (_URL_START.sub("", url).replace("\\", "/") for url in urls)
        written = filter(None, (relative, relative.rpartition("/")[2], absolute.rpartition("/")[2], absolute))
        paths = [str(file.parent / spelling) for path in written for spelling in (path, unquote(path))]
        origin = _seconds(file, media.get("TIME_ORIGIN", "0"))
        links.append(Link(paths, origin, media.get("MIME_TYPE", "").startswith("audio")))
    return sorted(links, key=lambda link: not link.is_audio)


def read_elan(file: Path, lines: list[Line], tally: Tally) -> list[Cue]:
    root = _parse(file, lines)
    slots = {
        slot.get("TIME_SLOT_ID"): _seconds(file, value)
        for slot in root.iterfind("TIME_ORDER/TIME_SLOT")
        if (value := slot.get("TIME_VALUE"))
    }
    children: dict[str | None, list[Element]] = defaultdict(list)
    for tier in root.iterfind("TIER"):
        children[tier.get("PARENT_REF") or None].append(tier)
    spans: dict[str | None, Span] = {}
    chosen: list[Tier] = []
    # Toolbox and FLEx number the sentences in a top tier, and have the transcript in one that depends on it.
    pending = deque((tier, "") for tier in children.pop(None, []))
    while pending:
        tier, inherited = pending.popleft()
        name, speaker = tier.get("TIER_ID", ""), tier.get("PARTICIPANT", "").strip() or inherited
        annotations = tier.findall("ANNOTATION/*")
        spans |= {each.get("ANNOTATION_ID"): span for each in annotations if (span := _span(each, slots, spans))}
        may_be_speech = not tier.get("PARENT_REF") or TRANSCRIPT_NAME.search(name)
        if may_be_speech and not holds_no_speech(name) and any(map(_value, annotations)):
            chosen.append(Tier(name, _cues(file, name, annotations, spans, tally), speaker))
            continue
        if any(map(_value, annotations)):
            tally.add(DEPENDENT if tier.get("PARENT_REF") else NOT_SPEECH, Place(file), excerpt(name))
        pending += ((child, speaker) for child in children.pop(name, []))
    for tier in (tier for others in children.values() for tier in others):
        tally.add(DEPENDENT, Place(file), excerpt(tier.get("TIER_ID", "")))
    return speech_of(file, chosen, tally)


def _parse(file: Path, lines: list[Line]) -> Element:
    try:
        text = "\n".join(line for _, line in lines).lstrip()
        root = ElementTree.fromstring(text, ElementTree.XMLParser(target=_WithoutDoctype()))
    except (ElementTree.ParseError, ValueError) as error:
        raise ManifestError(Place(file), f"cannot be read as an ELAN file: {error}", _SAVE_AGAIN) from None
    if root.tag != "ANNOTATION_DOCUMENT":
        raise ManifestError(Place(file), f"this is XML of {excerpt(root.tag)}, not an ELAN file", _SAVE_AGAIN)
    for header in root.iterfind("HEADER"):
        if (units := header.get("TIME_UNITS", "milliseconds")) != "milliseconds":
            raise ManifestError(Place(file), f"its times are in {excerpt(units)}, not in milliseconds", _SAVE_AGAIN)
    return root


def _seconds(file: Path, milliseconds: str) -> float:
    try:
        return float(milliseconds) / 1000
    except ValueError:
        raise ManifestError(Place(file), f"the time {excerpt(milliseconds)} is not a number", _SAVE_AGAIN) from None


def _span(annotation: Element, slots: dict[str | None, float], spans: dict[str | None, Span]) -> Span | None:
    if annotation.tag == "REF_ANNOTATION":
        return spans.get(annotation.get("ANNOTATION_REF"))
    start, end = (slots.get(annotation.get(name)) for name in ("TIME_SLOT_REF1", "TIME_SLOT_REF2"))
    return None if start is None or end is None else (start, end)


def _value(annotation: Element) -> str:
    return annotation.findtext("ANNOTATION_VALUE", "").strip()


def _cues(file: Path, name: str, annotations: list[Element], spans: dict[str | None, Span], tally: Tally) -> list[Cue]:
    """Annotations that subdivide one without times of their own, as its words do, are joined."""
    parts: dict[object, list[Cue]] = defaultdict(list)
    for number, annotation in enumerate(annotations, 1):
        place = Place(file, number, f"tier {excerpt(name)}, annotation")
        if span := spans.get(annotation.get("ANNOTATION_ID")):
            parts[annotation.get("ANNOTATION_REF", number)].append(Cue(place, *span, _value(annotation)))
        elif _value(annotation):
            tally.add(UNTIMED, place)
    return [cues[0]._replace(text=" ".join(cue.text for cue in cues).strip()) for cues in parts.values()]
