title: Ablations
parts:
  - title: Loss and autoencoder
    datasets: [tiny_imagenet]
    epochs: [500]
    metrics: [linear]
    versus: B-Twins
    rows:
      B-Twins: {recipe: barlow_twins}
      GUESS-1: {recipe: guess}
      GUESS-1 no autoencoder: {recipe: guess, set: [method_kwargs.autoencoder=none]}
      GUESS-1-NP beta=0.01: {recipe: guess, set: [method_kwargs.ae_pretrain_epochs=0]}
      GUESS-1-NP beta=0.001:
        recipe: guess
        set: [method_kwargs.ae_pretrain_epochs=0, method_kwargs.beta=0.001]
      GUESS-1 VAE:
        recipe: guess
        set: [method_kwargs.autoencoder=variational]
        published: GUESS-1 VAE D=2048
      GUESS-1 VAE half D:
        recipe: guess
        set: [method_kwargs.autoencoder=variational]
        projector: 0.5
        published: GUESS-1 VAE D=1024
      GUESS-1 Algorithm 1: {recipe: guess, set: [method_kwargs.loss=algorithm_1]}
      GUESS-1-E to the letter: {recipe: guess_e, set: [method_kwargs.loss=equation_2]}

  - title: Ensembles
    datasets: [tiny_imagenet]
    epochs: [500]
    metrics: [linear]
    versus: B-Twins
    rows:
      B-Twins: {recipe: barlow_twins}
      GUESS-1: {recipe: guess}
      GUESS-3: {recipe: guess, blocks: 3}
      GUESS-5: {recipe: guess, blocks: 5}
      GUESS-1-E: {recipe: guess_e}
      GUESS-3-E: {recipe: guess_e, blocks: 3}
      GUESS-5-E: {recipe: guess_e, blocks: 5}
      GUESS-3 shared views: {recipe: guess, blocks: 3, set: [ensemble.shared_views=true]}
      GUESS-5 shared views: {recipe: guess, blocks: 5, set: [ensemble.shared_views=true]}

  - title: Heavy augmentation
    datasets: [tiny_imagenet]
    metrics: [linear]
    versus: B-Twins
    rows:
      B-Twins: {recipe: barlow_twins}
      SimSiam: {recipe: simsiam}
      SimSiam RandAugment:
        recipe: simsiam
        views: &heavy [rand_augment.prob=1, rand_augment.num_ops=2, rand_augment.magnitude=1]
      GUESS-1: {recipe: guess}
      GUESS-1 RandAugment: {recipe: guess, views: *heavy}
      GUESS-3: {recipe: guess, blocks: 3}
      GUESS-3 RandAugment: {recipe: guess, blocks: 3, views: *heavy}

  # The paper shows its sweep only as a figure, so these values are ours.
  - title: Sensitivity to beta
    datasets: [cifar10]
    metrics: [linear]
    versus: B-Twins
    against: method_kwargs.beta
    rows:
      B-Twins: {recipe: barlow_twins}
      GUESS-1 beta=0.001: {recipe: guess, set: [method_kwargs.beta=0.001]}
      GUESS-1 beta=0.005: {recipe: guess, set: [method_kwargs.beta=0.005]}
      GUESS-1 beta=0.01: {recipe: guess}
      GUESS-1 beta=0.02: {recipe: guess, set: [method_kwargs.beta=0.02]}
      GUESS-1 beta=0.1: {recipe: guess, set: [method_kwargs.beta=0.1]}
