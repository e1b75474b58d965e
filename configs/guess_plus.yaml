# GUESS+ under the paper's CIFAR-10 protocol. Its weights were chosen at the cpu scale.
defaults:
  - scale: paper
  - _self_
  - override augmentations: two_views

name: guess_plus
method: guess_plus
