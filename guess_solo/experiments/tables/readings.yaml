# Each reading of the paper, and the finalists of benchmarks/recipes.md.
# It leaves the test split alone.
title: Readings
validation: 0.1
scales:
  cpu: {epochs: 0.004}
parts:
  - title: The paper
    datasets: [cifar10]
    epochs: [250]
    versus: B-Twins
    rows:
      Untrained: {recipe: barlow_twins, untrained: true}
      B-Twins: {recipe: barlow_twins}
      B-Twins Gaussian G: {recipe: barlow_twins_gaussian}
      B-Twins autoencoder G: {recipe: barlow_twins_autoencoder}
      GUESS: {recipe: guess}
      GUESS frozen: {recipe: guess, set: [method_kwargs.ae_frozen=true]}
      GUESS coupled: {recipe: guess, set: [method_kwargs.coupled=true]}
      GUESS two autoencoders: {recipe: guess, set: [method_kwargs.ae_copies=2]}
      GUESS Algorithm 1: {recipe: guess, set: [method_kwargs.loss=algorithm_1]}
      GUESS printed rates: {recipe: guess, set: [scheduler.name=printed]}
      GUESS no autoencoder: {recipe: guess, set: [method_kwargs.autoencoder=none]}
      GUESS no pretraining: {recipe: guess, set: [method_kwargs.ae_pretrain_epochs=0]}
      GUESS VAE: {recipe: guess, set: [method_kwargs.autoencoder=variational]}
      GUESS-E: {recipe: guess_e}
      GUESS-E still training: {recipe: guess_e, set: [method_kwargs.ae_frozen=false]}
      GUESS-E to the letter: {recipe: guess_e, set: [method_kwargs.loss=equation_2]}

  - title: The finalists
    datasets: [cifar10]
    epochs: [250, 1000]
    versus: B-Twins
    rows:
      GUESS: {recipe: guess}
      W-MSE4: {recipe: wmse}
      B-Twins: {recipe: barlow_twins}
      B-Twins tuned: {recipe: barlow_twins_tuned_cpu}
      B-Twins tuned-3: {recipe: barlow_twins_tuned_cpu, blocks: 3}
      GUESS+: {recipe: guess_plus_cpu}
      GUESS+-3: {recipe: guess_plus_cpu, blocks: 3}

  # As many views in all as the finalists' smaller budget.
  - title: With two views
    datasets: [cifar10]
    epochs: [500]
    versus: B-Twins two views
    rows:
      B-Twins two views: {recipe: barlow_twins}
      B-Twins tuned two views: {recipe: barlow_twins_tuned_cpu, views: [num_crops=2]}
      GUESS+ two views: {recipe: guess_plus_cpu, views: [num_crops=2]}
