# GUESS-E at the paper's CIFAR-10 size, with our repair of Eq. 2 (docs/method.md).
defaults:
  - guess
  - _self_

name: guess_e
method: guess_e
