# @package _global_
# The protocol cut down to minutes on 2 cores.
defaults:
  - paper
  - _self_

backbone:
  name: narrow
method_kwargs:
  proj_hidden_dim: 512
  proj_output_dim: 512
data:
  num_workers: 2
optimizer:
  batch_size: 256
  lr: 1.0e-3
  classifier_lr: 1.0e-3
max_epochs: 3
