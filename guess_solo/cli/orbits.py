"""What `guess-solo orbits` calls and prints."""

import logging
import shlex
from argparse import Namespace

from guess_solo.errors import require_extra

log = logging.getLogger("guess_solo")


def orbits(args: Namespace) -> int:
    require_extra("video", "av", "scenedetect", "skimage")
    from guess_solo.video.cutting import Cutting, cut_videos

    how = Cutting(args.by, args.fps, args.size, args.min_length)
    written, failed = cut_videos(args.videos, args.out, how)
    images = sum(len(orbit.pictures) for orbit in written)
    log.info(
        "Wrote %d images in %d orbit(s). See %s",
        images,
        len(written),
        args.out / "contact-sheet.html",
    )
    path = shlex.quote(f"data.train_path={args.out}")
    log.info("Train on them with: data.dataset=custom data.orbits=files %s", path)
    if failed:
        log.error("Left out %d video(s) that cannot be read.", len(failed))
    return 1 if failed else 0
