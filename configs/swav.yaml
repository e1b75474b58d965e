# solo-learn's SwAV under the GUESS paper's protocol, with multi-crop and its own CIFAR head.
defaults:
  - scale: paper
  - _self_
  - override augmentations: multicrop

name: swav
method: swav
method_kwargs:
  proj_hidden_dim: 2048
  proj_output_dim: 128
  num_prototypes: 3000
  temperature: 0.1
  queue_size: 3840
  epoch_queue_starts: 50
  freeze_prototypes_epochs: 1
