# Three GUESS blocks on scikit-learn's digits: offline, in about a minute.
defaults:
  - guess_cpu
  - _self_
  - override augmentations: digits

name: demo
backbone:
  kwargs: {width: 16}
method_kwargs:
  proj_hidden_dim: 128
  proj_output_dim: 128
  ae_pretrain_epochs: 3
data:
  dataset: digits
  train_path: null
  num_workers: 0
optimizer:
  batch_size: 64
  lr: 8.0e-3
ensemble:
  size: 3
max_epochs: 10
check_val_every_n_epoch: 5
