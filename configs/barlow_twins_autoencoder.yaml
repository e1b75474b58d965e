# Barlow Twins drawn to a pretrained autoencoder's correlations.
defaults:
  - barlow_twins
  - _self_

name: barlow_twins_autoencoder
method: barlow_twins_autoencoder
method_kwargs:
  ae_pretrain_epochs: 500
