"""Diarisation and identification on meetings that are joined from the utterances of a manifest.

    python benchmarks/diarisation.py meetings MODEL MANIFEST [--noise MANIFEST] [--kinds plain,short] [--count 24]
    python benchmarks/diarisation.py alone MODEL MANIFEST
    python benchmarks/diarisation.py nobody MODEL NOISE_MANIFEST...
    python benchmarks/diarisation.py hour MODEL MANIFEST
    python benchmarks/diarisation.py identify MODEL MANIFEST

A reference turn is a whole utterance, with the silence at its ends. The DER has a collar of 0.25 s.
"""

import argparse
import os
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import soundfile

import descant
from descant.data.audio import read_audio
from descant.data.index import Index
from descant.data.synthetic_noise import level, scene
from descant.inference.identification import Identifier
from descant.scoring.diarisation import DiarisationErrors, count_errors
from descant.transcripts.rttm import read_rttm
from descant.transcripts.turns import Turn

RATE = 16000


@dataclass(frozen=True)
class Kind:
    speakers: tuple[int, ...] = (2, 3, 4, 5)
    utterances: tuple[int, ...] = (8,)
    """Of the first speaker, the second and so on. The last number holds for the rest."""
    longest_pause: float = 1.0
    trimmed: bool = False
    snr_db: float | None = None


KINDS = {
    "plain": Kind(),
    "no-pauses": Kind(longest_pause=0, trimmed=True),
    "unequal": Kind(utterances=(13, 4, 2)),
    "short": Kind(speakers=(2,), utterances=(2,)),
    "noisy": Kind(snr_db=15),
}


@cache
def samples(utterance):
    return read_audio(utterance, RATE)


def by_speaker(manifest):
    people = defaultdict(list)
    for utterance in Index.open(manifest):
        people[utterance.speaker].append(utterance)
    return people


def trimmed(audio):
    """Without the ends that are 30 dB below the loudest 20 ms."""
    power = np.square(audio[: len(audio) // 320 * 320].reshape(-1, 320)).mean(1)
    loud = np.flatnonzero(power > power.max() / 1000)
    return audio[loud[0] * 320 : (loud[-1] + 1) * 320]


def join(utterances, kind, rng):
    parts, turns, start = [], [], 0.0
    for utterance in utterances:
        speech = trimmed(samples(utterance)) if kind.trimmed else samples(utterance)
        parts += [speech, np.zeros(round(rng.uniform(0, kind.longest_pause) * RATE), np.float32)]
        turns.append(Turn(utterance.speaker, start, start + len(speech) / RATE))
        start = turns[-1].end + len(parts[-1]) / RATE
    return parts, turns


def meeting(people, kind, count, noises, rng):
    chosen = []
    for place, name in enumerate(rng.choice(sorted(people), count, replace=False)):
        most = kind.utterances[min(place, len(kind.utterances) - 1)]
        chosen += [people[name][row] for row in rng.permutation(len(people[name]))[:most]]
    parts, turns = join([chosen[row] for row in rng.permutation(len(chosen))], kind, rng)
    audio = np.concatenate(parts)
    if kind.snr_db is not None:
        noise = np.resize(samples(noises[rng.integers(len(noises))]), len(audio))
        audio += noise * (level(audio) / level(noise) * 10 ** (-kind.snr_db / 20))
    return audio, turns


def meetings(arguments):
    model, people = descant.load(arguments.model), by_speaker(arguments.manifests[0])
    noises = list(Index.open(arguments.noise)) if arguments.noise else []
    for name in arguments.kinds.split(","):
        kind, rng = KINDS[name], np.random.default_rng([arguments.seed, list(KINDS).index(name)])
        if kind.snr_db is not None and not noises:
            print(f"{name}: left out, as there is no --noise")
            continue
        total, counts, each = DiarisationErrors(), Counter(), []
        for number in range(arguments.count):
            count = min(kind.speakers[number % len(kind.speakers)], len(people))
            audio, turns = meeting(people, kind, count, noises, rng)
            found = model.diarise(audio, RATE, speakers=count if arguments.given else None)
            errors = count_errors(turns, found.turns)
            total += errors
            counts[np.sign(len(found.speakers) - count)] += 1
            each.append(errors.der)
        missed, false, confused = (100 * x / total.scored for x in (total.missed, total.false_alarm, total.confusion))
        print(
            f"{name}: DER {total.der:.1f}% (missed {missed:.1f}, false alarm {false:.1f}, confusion {confused:.1f}); "
            f"worst meeting {max(each):.1f}%; number of speakers right in {counts[0]}, too low in {counts[-1]}, "
            f"too high in {counts[1]}",
            flush=True,
        )


def chapter(utterance):
    """Ids are SPEAKER-CHAPTER-NUMBER."""
    return utterance.id.split("-")[1]


def longest_chapter(utterances):
    most, _ = Counter(map(chapter, utterances)).most_common(1)[0]
    return [each for each in utterances if chapter(each) == most]


def alone(arguments):
    """Each speaker without the others."""
    model, people = descant.load(arguments.model), by_speaker(arguments.manifests[0])
    for name, choose in ("all chapters", list), ("one chapter", longest_chapter):
        rng, wrong = np.random.default_rng(arguments.seed), []
        for speaker, own in people.items():
            parts, _ = join(rng.permutation(choose(own)), Kind(), rng)
            if (count := len(model.diarise(np.concatenate(parts), RATE).speakers)) != 1:
                wrong.append(f"{speaker} is {count}")
        print(f"{name}: one speaker in {len(people) - len(wrong)} of {len(people)}", *wrong, sep="; ")


def nobody(arguments):
    model, rng = descant.load(arguments.model), np.random.default_rng(arguments.seed)
    groups = {str(path): {each.id: samples(each) for each in Index.open(path)} for path in arguments.manifests}
    groups["synthetic noise"] = {f"scene {number}": 0.05 * scene(rng, 10 * RATE, RATE) for number in range(20)}
    groups["silence and white noise"] = {f"level {x}": rng.normal(0, x, 20 * RATE) for x in (0, 1e-4, 1e-2, 0.2)}
    for group, sounds in groups.items():
        wrong = [name for name, sound in sounds.items() if model.diarise(sound, RATE).turns]
        print(f"{group}: nobody in {len(sounds) - len(wrong)} of {len(sounds)}", *wrong, sep="; ")


def hour(arguments):
    """Five speakers' utterances, repeated, through the command in a process of its own."""
    people, rng = by_speaker(arguments.manifests[0]), np.random.default_rng(arguments.seed)
    pool = [each for name in rng.choice(sorted(people), min(5, len(people)), replace=False) for each in people[name]]
    drawn = [pool[row] for row in rng.integers(len(pool), size=5000)]
    enough = np.searchsorted(np.cumsum([each.duration + 0.5 for each in drawn]), 3600) + 1
    parts, turns = join(drawn[:enough], Kind(), rng)
    with tempfile.TemporaryDirectory() as folder:
        with soundfile.SoundFile(f"{folder}/hour.wav", "w", RATE, 1) as file:
            for part in parts:
                file.write(part)
        words = ["diarise", str(arguments.model), f"{folder}/hour.wav", "--out", f"{folder}/hour.rttm"]
        child = os.posix_spawn(sys.executable, [sys.executable, "-m", "descant", *words], os.environ)
        # The usage of all children would include those of a shell that this process has replaced.
        _, status, used = os.wait4(child, 0)
        if status:
            sys.exit("descant diarise failed")
        errors = count_errors(turns, read_rttm(f"{folder}/hour.rttm")["hour"])
    print(
        f"{turns[-1].end / 60:.1f} minutes: {used.ru_utime + used.ru_stime:.0f} CPU s, "
        f"{used.ru_maxrss / 2**20:.2f} GiB at most, DER {errors.der:.1f}%"
    )


def identify(arguments):
    """Half the speakers are enrolled from one chapter and tested on their others."""
    model, people = descant.load(arguments.model), by_speaker(arguments.manifests[0])
    eligible = sorted(name for name, own in people.items() if len(set(map(chapter, own))) > 1)
    chosen = np.random.default_rng(arguments.seed).permutation(eligible)[: len(people) // 2].tolist()
    enrolment = {name: longest_chapter(people[name]) for name in chosen}
    identifier = Identifier(
        model, model.enrol({name: list(map(samples, own)) for name, own in enrolment.items()}, RATE)
    )
    tests = [each for name, own in people.items() for each in own if each not in enrolment.get(name, ())]
    answers, nearest = {True: Counter(), False: Counter()}, 0
    for utterance in tests:
        found = identifier.identify(samples(utterance), RATE)
        outcome = "unknown" if found.speaker is None else "right" if found.speaker == utterance.speaker else "wrong"
        answers[utterance.speaker in enrolment][outcome] += 1
        nearest += found.nearest == utterance.speaker
    print(f"{len(chosen)} enrolled, {len(people) - len(chosen)} strangers, threshold {identifier.threshold:.3f}")
    for is_enrolled, counts in answers.items():
        rates = ", ".join(
            f"{each} {100 * counts[each] / counts.total():.1f}%" for each in ("right", "wrong", "unknown")
        )
        print(f"{counts.total()} utterances of {'enrolled people' if is_enrolled else 'strangers'}: {rates}")
    print(f"The nearest voice is the right one for {100 * nearest / answers[True].total():.1f}% of the first")


def main():
    parts = {part.__name__: part for part in (meetings, alone, nobody, hour, identify)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("model", type=Path)
    parser.add_argument("manifests", type=Path, nargs="+")
    parser.add_argument("--noise", type=Path, help="a manifest of noises for the noisy meetings")
    parser.add_argument("--kinds", default=",".join(KINDS))
    parser.add_argument("--count", type=int, default=24, help="meetings of each kind")
    parser.add_argument("--given", action="store_true", help="give the number of speakers")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
