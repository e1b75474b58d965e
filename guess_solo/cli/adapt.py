"""What `guess-solo adapt` calls and prints."""

from argparse import Namespace

from guess_solo.classify.adapt import adapting
from guess_solo.classify.adapt.options import AdaptOptions
from guess_solo.cli.ranks import Ranks, Work, share
from guess_solo.config.data import tile_override
from guess_solo.config.overrides import key_of
from guess_solo.data.sources.trees import is_table
from guess_solo.messages import suggest_command
from guess_solo.runs.folder import Run


def adapt(args: Namespace) -> None:
    asked = {key: getattr(args, key) for key in ("backbone", "size", "student", "minutes")}
    given = {key: value for key, value in asked.items() if value is not None}
    images = args.images if len(args.images) > 1 else args.images[0]
    options = AdaptOptions.parse(given | {"overrides": args.overrides + tile_override(args.tile)})
    ranks = Ranks.of_launcher()

    def embed_together() -> None:
        ranks.wait()  # For the first rank to make the run.
        share(Run.open(args.out), args.images, adapting.keys_for_use(args.overrides), Work())

    if not options.student:  # A student's ranks meet through Lightning.
        if ranks.is_idle:
            return
        ranks.join()
        if not ranks.is_first:
            embed_together()
            return
    adapting.adapt_with(images, args.out, args.data, options, embed_together)
    table = ["--out", args.out / "predictions.csv"]
    flags = _how_images_are_read(args)
    if args.data:
        suggest_command(
            "Classify your images with", "predict", args.out, *args.images, *table, *flags
        )
    elif adapting.trains_on_good_images(data := Run.open(args.out).config.data):
        suggest_command("To keep the good images' patches with the run, use", "fit", args.out)
        words = "predict", args.out, *data.val_places, *table
        suggest_command("Rank the held-out images with", *words)
    else:
        words = "embed", args.out, *args.images, "--out", args.out / "features.npz", *flags
        suggest_command("Get your images' features with", *words)


def _how_images_are_read(args: Namespace) -> list[str]:
    """The words that the next command on the same images needs too."""
    keys = ("data.path_column", "data.image_root") if any(map(is_table, args.images)) else ()
    return [item for item in args.overrides if key_of(item) in (*keys, "data.unreadable")]
