# solo-learn's SimCLR under the GUESS paper's protocol, with its own CIFAR head.
defaults:
  - scale: paper
  - _self_

name: simclr
method: simclr
method_kwargs:
  proj_hidden_dim: 2048
  proj_output_dim: 256
  temperature: 0.1
