# GUESS on a narrow backbone: minutes a block on 2 cores.
defaults:
  - guess
  - _self_
  - override scale: cpu

name: guess_cpu
method_kwargs:
  ae_pretrain_epochs: 1
