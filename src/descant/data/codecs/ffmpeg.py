"""FFmpeg's demuxers and decoders, confined to the bytes of one file."""

import itertools
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer

# FFmpeg gets bytes and no name, no protocol, and no demuxer that follows references, as those of playlists do.
_DEMUXERS = "mov,matroska,asf,aac,mp3,ogg,wav,w64,flac,aiff,caf,amr,ac3,eac3,wv,ape,avi,flv,mpeg,mpegts,nistsphere"
_OPTIONS = {"format_whitelist": _DEMUXERS, "protocol_whitelist": "none"}
_LONG_PROBE = {"analyzeduration": str(3600 * av.time_base), "probesize": str(256 << 20)}
# Tags need not be UTF-8. PyAV 19 accepts that unasked, and no longer has the argument.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
BARE_FRAMES = ("mp3", "aac")
"""Formats that can be entered at any frame, and whose timestamps FFmpeg only estimates after a seek."""

_MP4_RUN_UP_FRAMES = 3
_MP4_PADDING_FRAMES = 4


class Decoder:
    """The first audio track of the bytes from `offset` on."""

    def __init__(self, file: BinaryIO, offset: int = 0, format: str | None = None) -> None:
        self._offset = offset
        self._container = _open(file, offset, format)
        if not self._container.streams.audio:
            raise ValueError("it has no audio track")
        self._track = self._container.streams.audio[0]
        self._codec = self._track.codec_context
        if not self._codec or not self._codec.sample_rate or not self._codec.channels:
            raise ValueError("its audio track cannot be decoded")
        self.rate: int = self._codec.sample_rate
        self.channels: int = self._codec.channels
        self.format: str = self._container.format.name.partition(",")[0]
        self.packets: Iterator[av.Packet] = self._container.demux(self._track)
        self._to_float = av.AudioResampler("flt")

    def delay(self) -> float:
        """Seconds from the start of the earliest track, which is where a player's clock starts, to that of this one."""
        track, origin = self._track, self._container.start_time
        if not self._container.streams.video or origin is None or not track.time_base:
            return 0.0
        # FFmpeg gives a track the file's own start if it has not met it in the first seconds.
        first = list(itertools.islice(self.packets, 1))
        self.packets = itertools.chain(first, self.packets)
        starts = [start for start in (track.start_time, *(packet.pts for packet in first)) if start is not None]
        return max(0.0, round(float(max(starts, default=0) * track.time_base) - origin / av.time_base, 3))

    def stated_frames(self) -> int | None:
        """The length in an MP4's header, if its packets bear it out: then its timestamps count samples."""
        track, size = self._track, self._codec.frame_size
        if self.format != "mov" or not track.duration or track.time_base is None:
            return None
        frames = round(track.duration * track.time_base * self.rate)
        is_exact = size and (size / (track.time_base * self.rate)).denominator == 1
        return frames if is_exact and abs(track.frames * size - frames) <= _MP4_PADDING_FRAMES * size else None

    def seek_mp4(self, start: int) -> int | None:
        """Decode a run-up that ends before `start`. Return the position reached, or None if lost."""
        size, origin = self._codec.frame_size, self._track.start_time or 0
        if (target := start - _MP4_RUN_UP_FRAMES * size) <= 0 or self._track.time_base is None:
            return 0
        frames_per_tick = self._track.time_base * self.rate
        self.seek(origin + int(target / frames_per_tick))
        if (packet := next(self.packets, None)) is None or packet.pts is None:
            return None
        self.warm_up(packet)
        position = round((packet.pts - origin) * frames_per_tick) + size
        return position if position <= start else None

    def seek(self, timestamp: int) -> None:
        self._container.seek(timestamp, stream=self._track)
        self.packets = self._container.demux(self._track)

    def key(self, packet: av.Packet) -> int | None:
        """What tells a packet from all others, however it was reached."""
        if self.format not in BARE_FRAMES:
            return packet.pts
        return None if packet.pos is None else self._offset + packet.pos

    def warm_up(self, packet: av.Packet) -> None:
        with suppress(av.InvalidDataError):  # It may build on packets before the seek.
            self._track.decode(packet)

    def raw_frames(self, packet: av.Packet) -> list[av.AudioFrame]:
        try:
            frames = self._track.decode(packet)
        except av.InvalidDataError:
            if self.format == "mp3":  # Tags may lie between its frames.
                return []
            raise
        if any(frame.rate != self.rate or frame.layout.nb_channels != self.channels for frame in frames):
            raise ValueError("its sample rate or its channels change within the file")
        return frames

    def decode(self, packet: av.Packet) -> Iterator[np.ndarray]:
        """Float32 (frames, channels)."""
        for raw in self.raw_frames(packet):
            if raw.format.name == "fltp" and self.channels <= 2:  # As AAC is. Converting would cost more than decoding.
                planes = [np.frombuffer(memoryview(plane), np.float32, raw.samples) for plane in raw.planes]
                yield planes[0][:, None] if self.channels == 1 else np.stack(planes, 1)
                continue
            raw.pts = None
            for frame in self._to_float.resample(raw):
                samples = np.frombuffer(memoryview(frame.planes[0]), np.float32, frame.samples * self.channels)
                yield samples.reshape(-1, self.channels)

    def close(self) -> None:
        self._container.close()


def _open(file: BinaryIO, offset: int, format: str | None) -> InputContainer:
    """A broadcast states its audio's format only in the audio, which may start later than FFmpeg looks at first."""
    container = av.open(_Bytes(file, offset), "r", format, _OPTIONS, **_ANY_TAGS)
    codecs = (track.codec_context for track in container.streams.audio)
    if not container.streams.video or any(codec and codec.sample_rate for codec in codecs):
        return container
    container.close()
    return av.open(_Bytes(file, offset), "r", format, _OPTIONS | _LONG_PROBE, **_ANY_TAGS)


class _Bytes:
    """A file from `offset` on, without its name."""

    def __init__(self, file: BinaryIO, offset: int) -> None:
        self._descriptor, self._offset, self._position = file.fileno(), offset, 0

    def read(self, count: int) -> bytes:
        data = os.pread(self._descriptor, count, self._offset + self._position)
        self._position += len(data)
        return data

    def seek(self, position: int, whence: int = os.SEEK_SET) -> int:
        size = os.fstat(self._descriptor).st_size - self._offset
        self._position = min(max(position + (0, self._position, size)[whence], 0), size)
        return self._position

    def tell(self) -> int:
        return self._position
