# Whether GUESS is held back by its autoencoder. Every row has one beta, so only T differs.
title: The autoencoder
scales:
  smoke: {epochs: 0.04}
  cpu: {epochs: 1}
  gpu: {epochs: 1, datasets: [cifar10]}
parts:
  - datasets: [cifar10]
    epochs: [3, 10]
    autoencoder_share: 0.25
    versus: GUESS T=0
    rows:
      GUESS T=0: {recipe: guess, set: [method_kwargs.autoencoder=none]}
      GUESS: {recipe: guess}
      GUESS long autoencoder: {recipe: guess, autoencoder_length: 10}
      GUESS whitened: {recipe: guess, set: [method_kwargs.autoencoder=whitened]}
