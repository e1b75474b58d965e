# solo-learn's SimSiam under the GUESS paper's protocol, with its own CIFAR heads.
defaults:
  - scale: paper
  - _self_

name: simsiam
method: simsiam
method_kwargs:
  proj_hidden_dim: 2048
  proj_output_dim: 2048
  pred_hidden_dim: 512
