"""Decodes a video, a frame at a time."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import av
from PIL import Image
from scenedetect import AdaptiveDetector, FrameTimecode

from guess_solo.errors import InputError

COMPARED_SIZE = (128, 96)
SHORTEST_SHOT_FRAMES = 5
ROUNDING_SECONDS = 0.001
"""Some containers keep times in whole milliseconds."""
MISSING_SECONDS, MISSING_SHARE = 0.5, 0.05
"""A file that ends earlier than it says by both of these has been cut off."""


class DamagedVideo(InputError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"Cannot read the video {path}: {reason}.")


class Frame(NamedTuple):
    seconds: float
    shot: int
    image: Image.Image


class _Decoded(NamedTuple):
    seconds: float
    frame: av.VideoFrame
    pixel_aspect: float

    def as_shown(self) -> Image.Image:
        image = self.frame.to_image(width=round(self.frame.width * self.pixel_aspect))
        return image.rotate(self.frame.rotation, expand=True)


def sample_frames(path: Path, fps: float) -> Iterator[Frame]:
    """`fps` frames a second, as a player shows them. Cuts are looked for in all frames."""
    last_tick = -1
    for shot, decoded in _with_shots(_decode(path)):
        if (tick := math.floor((decoded.seconds + ROUNDING_SECONDS) * fps)) > last_tick:
            last_tick = tick
            yield Frame(decoded.seconds, shot, decoded.as_shown())


def _with_shots(frames: Iterator[_Decoded]) -> Iterator[tuple[int, _Decoded]]:
    """Yield each frame with its shot. The detector names a cut late, so some frames wait."""
    detector, shot = AdaptiveDetector(min_scene_len=SHORTEST_SHOT_FRAMES), 0
    waiting = deque[_Decoded]()
    for number, decoded in enumerate(frames):
        small = decoded.frame.reformat(*COMPARED_SIZE, "bgr24", interpolation="AREA").to_ndarray()
        # Lengths are given in frames, so the time code's rate does not matter.
        shot += len(detector.process_frame(FrameTimecode(number, 25.0), small))
        waiting.append(decoded)
        if len(waiting) > detector.event_buffer_length:
            yield shot, waiting.popleft()
    yield from ((shot, decoded) for decoded in waiting)


def _decode(path: Path) -> Iterator[_Decoded]:
    try:
        # Given a name, FFmpeg would take one with a colon for an address, and follow playlists.
        with (
            _logged_errors() as errors,
            path.open("rb") as file,
            av.open(file, "r", options={"protocol_whitelist": ""}) as video,
        ):
            yield from _checked_frames(video, path)
            if any(source == video.format.name for _, source, _ in errors):
                raise DamagedVideo(path, "a part of it is damaged")
    except (av.FFmpegError, OSError) as error:
        is_damage = isinstance(error, av.FFmpegError) or not path.stat().st_size
        reason = "it is damaged, or is not a video" if is_damage else str(error.strerror)
        raise DamagedVideo(path, reason) from error


@contextmanager
def _logged_errors() -> Iterator[list[tuple[int, str, str]]]:
    """Collect FFmpeg's errors. Some readers skip what is damaged, and say so only there."""
    level, skips = av.logging.get_level(), av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as errors:
            yield errors
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(skips)


def _checked_frames(video: Any, path: Path) -> Iterator[_Decoded]:
    if not video.streams.video:
        raise DamagedVideo(path, "it has no picture")
    stream, count, reached = video.streams.best("video"), 0, 0.0
    start, aspect = (video.start_time or 0) / av.time_base, float(stream.sample_aspect_ratio or 1)
    for packet in video.demux():  # The sound may last longer than the picture.
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
            reached = max(reached, float((stamp + (packet.duration or 0)) * packet.time_base))
        for frame in packet.decode() if packet.stream is stream else ():
            seconds = (
                count / (stream.guessed_rate or 25) if frame.pts is None else frame.time - start
            )
            if frame.is_corrupt:
                raise DamagedVideo(path, f"it is damaged at {seconds:.1f} s")
            count += 1
            yield _Decoded(max(0.0, float(seconds)), frame, aspect)

    length = (video.duration or 0) / av.time_base
    if not count:
        raise DamagedVideo(path, "it has no frame that can be decoded")
    if length - reached > max(MISSING_SECONDS, MISSING_SHARE * length):
        raise DamagedVideo(path, f"it is cut off after {reached:.1f} of {length:.1f} s")
