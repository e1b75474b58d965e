# @package _global_
# The paper's CIFAR-10 protocol, for any method. docs/configuration.md lists every key.
defaults:
  - /augmentations: protocol
  - _self_

backbone:
  name: resnet18
method_kwargs:
  proj_hidden_dim: 1024
  proj_output_dim: 1024
data:
  dataset: cifar10
  train_path: datasets
  val_path: null
  num_workers: 8
optimizer:
  name: adam
  batch_size: 1024
  lr: 2.5e-4  # per 256 images, so 1e-3 at this batch size
  classifier_lr: 2.5e-4
  weight_decay: 1.0e-6
scheduler:
  name: warmup_constant
ensemble:
  size: 1
  shared_views: false
checkpoint:
  enabled: true
  dir: trained_models
wandb:
  enabled: false
seed: 5
max_epochs: 1000

accelerator: auto
devices: "1"  # quoted, because solo-learn's own script takes its length
strategy: auto
precision: null  # chosen from the hardware
