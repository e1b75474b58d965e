"""What the user asks of an experiment."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from guess_solo.errors import InputError, suggest


@dataclass(frozen=True)
class Request:
    """The options of `reproduce`. Empty sequences leave the choice to experiment and scale."""

    experiment: str
    scale: str
    out: Path
    runs: Path
    rows: Sequence[str] = ()
    epochs: Sequence[int] = ()
    datasets: Sequence[str] = ()
    transfer: Sequence[str] = ()
    seeds: Sequence[int] = (5,)
    data_root: Path = Path("datasets")
    image_size: int | None = None
    overrides: Sequence[str] = ()
    devices: int = 1
    """The devices of one job, on each of its nodes."""
    nodes: int = 1
    parallel: int | None = None
    slurm: Sequence[str] | None = None
    """submitit's parameters as key=value. With None, the jobs run on this machine."""
    is_sweep: bool = False
    """Whether it asks for the cells of the experiment's grids, in place of its rows."""

    @property
    def changes(self) -> list[str]:
        """The arguments that alter the protocol."""
        size = [f"--image-size={self.image_size}"] if self.image_size else []
        idle = ("wandb.", "data.num_workers=", "accelerator=", "enable_progress_bar=")
        return size + [item for item in self.overrides if not item.lstrip("+").startswith(idle)]

    @property
    def name(self) -> str:
        return f"{Path(self.experiment).stem}-{self.scale}{'-sweep' * self.is_sweep}"


def unknown_row(asked: str, rows: Collection[str]) -> InputError:
    return InputError(f"There is no row {asked}.{suggest(asked, rows)} Rows: {', '.join(rows)}.")
