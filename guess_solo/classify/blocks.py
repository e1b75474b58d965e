"""A run's networks, which are loaded only once something needs them."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from torch import nn

from guess_solo.config.hardware import choose_device
from guess_solo.config.schema import CHECKPOINT_KEY, Config
from guess_solo.data.archives import stamp
from guess_solo.errors import InputError
from guess_solo.features.encoder import Encoder, Identity, frozen
from guess_solo.features.store import Store
from guess_solo.runs.checkpoints import read_checkpoint
from guess_solo.runs.folder import Run
from guess_solo.runs.networks import network_in

KIND = "blocks 1"


class Blocks(Sequence[nn.Module]):
    """A run's networks, loaded on first use.

    The store remembers their identity, so a command that finds all its features there loads none.
    With `takes_unfinished`, blocks count as soon as they have a checkpoint.
    """

    def __init__(self, run: Run, cfg: Config, store: Store, takes_unfinished: bool) -> None:
        self._run, self._cfg, self._store = run, cfg, store
        self._takes_unfinished = takes_unfinished and cfg.ensemble.size <= run.config.ensemble.size
        self.unfinished: list[int] = []
        self.have_seen_labels = False
        """Whether labels have trained the networks themselves."""
        self._key, self._identity = self._state(), None
        self._note: dict[bytes, bytes] = {}
        if noted := store.get(KIND, [self._key]).get(self._key):
            self.have_seen_labels, identity = json.loads(noted)
            self._identity = Identity(*identity)
        elif not self.networks:
            raise InputError(f"{run.block_path(0)} has no checkpoint yet. Resume its training.")

    def __len__(self) -> int:
        return len(self._identity.parts if self._identity else self.networks)

    def __getitem__(self, index: Any) -> Any:
        return self.networks[index]

    @cached_property
    def networks(self) -> list[nn.Module]:
        if self._identity and self._state() != self._key:
            raise InputError(f"{self._run.path} has changed since it was opened. Load it again.")
        networks = list[nn.Module]()
        for block in range(self._cfg.ensemble.size):
            path = self._run.checkpoint_path(block)
            checkpoint = read_checkpoint(path) if path.exists() else None
            if not checkpoint or not checkpoint[CHECKPOINT_KEY]["finished"]:
                if not self._takes_unfinished:
                    self._run.check_finished(block + 1)
                self.unfinished.append(block)
            if checkpoint and len(networks) == block:
                network = network_in(checkpoint, path, self._cfg)
                networks.append(frozen(network, choose_device(self._cfg)))
                self.have_seen_labels |= checkpoint[CHECKPOINT_KEY].get("uses_labels", False)
        return networks

    def identified(self, encoder: Encoder) -> Encoder:
        """An encoder of these blocks, with their identity if it is known and they are as stored."""
        if "networks" not in vars(self):
            return replace(encoder, known=self._identity)
        encoder = encoder.of(list(self.networks))
        is_as_stored = self._key and not self._identity and not self.unfinished
        self._note = {self._key: self._noted(encoder)} if is_as_stored else {}
        self._key, self._identity = b"", None  # From now on, a caller may have changed them.
        return encoder

    def remember(self) -> None:
        """Store the blocks' identity for the next command, once their features are stored."""
        if self._store.is_writable():
            self._store.put(KIND, self._note)
        self._note = {}

    def _noted(self, encoder: Encoder) -> bytes:
        return json.dumps([self.have_seen_labels, encoder.identity]).encode()

    def _state(self) -> bytes:
        """A key that changes with the checkpoints, and with the way that images reach them."""
        stamps = [stamp(self._run.checkpoint_path(k)) for k in range(self._cfg.ensemble.size)]
        data = self._cfg.data
        settings = self._cfg.input_view, self._cfg.teacher, data.bands, self._run.config.data.centre
        return ascii((stamps, settings)).encode()
