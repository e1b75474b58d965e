accelerator: cpu
devices: 1
num_nodes: 1
strategy: auto
precision: 32-true
sync_batchnorm: null
performance:
  disable_channel_last: false
  compile: false
  keep_freed_memory: true
wandb:
  enabled: false
  project: guess-solo
  entity: null
  group: null
  offline: false
enable_progress_bar: null
format_version: 1
task: segmentation
data:
  train_path: shapes
  val_path: null
  keep_empty: false
  num_workers: 0
seed: 5
architecture: c4
min_sizes:
- 64
test_size: 64
max_size: 1333
smallest_anchor: 16
rois: 16
proposals: 30
batch_size: 4
accumulate_grad_batches: 1
lr: 0.06
weight_decay: 0.0001
max_steps: 6
warmup_steps: 0
lr_drops:
- 4
- 6
precise_bn_steps: 8
voc_ap: 11_point
checkpoint_steps: 3
log_every_n_steps: 20
origin:
  backbone: 0b3cdecbcde4
  annotations: 0b7383f79ec1
