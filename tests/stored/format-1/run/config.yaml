max_epochs: 2
max_steps: -1
limit_train_batches: null
limit_val_batches: null
accumulate_grad_batches: 1
gradient_clip_val: null
check_val_every_n_epoch: 1
num_sanity_val_steps: 0
log_every_n_steps: 50
deterministic: null
benchmark: null
num_nodes: 1
format_version: 1
name: run
method: guess
seed: 5
method_kwargs:
  proj_hidden_dim: 16
  proj_output_dim: 8
  scale_loss: 1.0
  autoencoder: plain
  ae_pretrain_epochs: 2
  ae_lr: 0.001
  vae_kl_weight: 1.0
  alpha: 0.2
  beta: 0.01
  loss: equation_1
  coupled: false
  ae_frozen: false
  ae_copies: 1
backbone:
  name: narrow
  stem: small
  kwargs:
    width: 4
data:
  dataset: digits
  train_path: null
  val_path: null
  val_fraction: null
  format: image_folder
  no_labels: false
  fraction: -1
  num_workers: 0
  pipeline: auto
augmentations:
- crop_size: 16
  num_crops: 2
  rrc:
    enabled: true
    crop_min_scale: 0.6
    crop_max_scale: 1.0
  rand_augment:
    prob: 0.0
    num_ops: 2
    magnitude: 9
  color_jitter:
    prob: 0.8
    brightness: 0.4
    contrast: 0.4
    saturation: 0.0
    hue: 0.0
  grayscale:
    prob: 0.0
  gaussian_blur:
    prob: 0.0
  solarization:
    prob: 0.0
  equalization:
    prob: 0.0
  horizontal_flip:
    prob: 0.0
  mean:
  - 0.485
  - 0.456
  - 0.406
  std:
  - 0.229
  - 0.224
  - 0.225
optimizer:
  name: adam
  batch_size: 64
  lr: 0.008
  classifier_lr: 0.001
  weight_decay: 1.0e-06
  exclude_bias_n_norm_wd: false
  kwargs: {}
scheduler:
  name: warmup_constant
  warmup_fraction: 0.02
  initial_lr: 0.15
  initial_epochs: 20
  ae_initial_lr: 0.1
  ae_initial_epochs: 10
  warmup_epochs: 10.0
  warmup_start_lr: 3.0e-05
  min_lr: 0.0
  interval: step
  lr_decay_steps: null
momentum:
  base_tau: 0.99
  final_tau: 1.0
  classifier: false
ensemble:
  size: 2
  shared_views: false
evaluation:
  probe_epochs: 100
  knn_k: 5
checkpoint:
  enabled: true
  dir: /runs
  frequency: 1
  keep_prev: false
auto_resume:
  enabled: true
  max_hours: null
resume_from_checkpoint: null
wandb:
  enabled: false
  project: guess-solo
  entity: null
  group: null
  offline: false
enable_progress_bar: null
accelerator: auto
devices: 1
strategy: auto
precision: 32-true
sync_batchnorm: null
performance:
  disable_channel_last: false
knn_eval:
  enabled: false
auto_umap:
  enabled: false
