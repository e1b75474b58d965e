# solo-learn's W-MSE under the GUESS paper's protocol, with four views and its own CIFAR head.
defaults:
  - scale: paper
  - _self_
  - override augmentations: four_views

name: wmse
method: wmse
method_kwargs:
  proj_hidden_dim: 1024
  proj_output_dim: 64
  whitening_size: 128
