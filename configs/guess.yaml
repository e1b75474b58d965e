# GUESS at the paper's CIFAR-10 size.
defaults:
  - scale: paper
  - _self_

name: guess
method: guess
method_kwargs:
  alpha: 0.2
  beta: 0.01
  ae_pretrain_epochs: null  # the paper's 250, or a quarter of fewer max_epochs
