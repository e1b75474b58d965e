# Whether GUESS catches up with longer training. The autoencoder gets a quarter of the epochs.
title: Scaling
scales:
  smoke: {epochs: 0.04}
  cpu: {epochs: 1}
  gpu: {epochs: 1, datasets: [cifar10]}
parts:
  - datasets: [cifar10]
    epochs: [3, 10, 30, 100]
    autoencoder_share: 0.25
    versus: B-Twins
    rows:
      B-Twins: {recipe: barlow_twins}
      GUESS T=0: {recipe: guess, set: [method_kwargs.autoencoder=none]}
      GUESS: {recipe: guess}
      GUESS-E: {recipe: guess_e}
      B-Twins tuned: {recipe: barlow_twins_tuned_cpu}
      GUESS+: {recipe: guess_plus_cpu}
