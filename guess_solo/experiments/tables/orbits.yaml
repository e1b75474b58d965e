# After Tacchetti, Voinea and Evangelopoulos' poster. Every row trains for the same steps.
title: Orbits
orbits: true
shots: [1, 2, 5, 10, 20]
scales:
  smoke: {set: [data.epoch_size=512]}
  cpu:
    datasets: [fashion_mnist]
    epochs: 0.01
    batch_size: 64
    rates: {default: 3.0e-3}
    set: [data.epoch_size=8000, backbone.kwargs.width=16, check_val_every_n_epoch=10]
  gpu: &large
    datasets: [fashion_mnist]
    batch_size: 256
    set: [data.epoch_size=8000]
  paper: *large
parts:
  - title: Methods on 500 orbits
    datasets: [fashion_mnist]
    metrics: [svm_1, svm_5, svm_20, nearest_1, nearest_5, nearest_20]
    figures: [labels, one_shot, distances, tsne, rectified]
    versus: Untrained
    rows:
      Pixels: {recipe: orbit_joint, pixels: true, set: &all [data.max_orbits=500]}
      Untrained: {recipe: orbit_joint, untrained: true, set: *all}
      Autoencoder: {recipe: orbit_encoder, set: [data.max_orbits=500, method_kwargs.rectify=false]}
      Exemplar: {recipe: orbit_exemplar, set: *all}
      GUESS:
        recipe: guess
        set: *all
        views: [rrc.enabled=false, horizontal_flip.prob=0, color_jitter.prob=0, grayscale.prob=0]
      OT: {recipe: orbit_triplet, set: *all}
      OE: {recipe: orbit_encoder, set: *all}
      OJ: {recipe: orbit_joint, set: *all}
      Supervised triplet: {recipe: orbit_triplet, set: [data.max_orbits=500, data.class_orbits=true]}

  - title: Labels against orbits
    datasets: [fashion_mnist]
    metrics: [svm_1, svm_2, svm_5, svm_10, svm_20]
    figures: [map]
    rows:
      OJ 10 orbits: {recipe: orbit_joint, set: [data.max_orbits=10]}
      OJ 20 orbits: {recipe: orbit_joint, set: [data.max_orbits=20]}
      OJ 50 orbits: {recipe: orbit_joint, set: [data.max_orbits=50]}
      OJ 100 orbits: {recipe: orbit_joint, set: [data.max_orbits=100]}
      OJ 200 orbits: {recipe: orbit_joint, set: [data.max_orbits=200]}
      OJ 500 orbits: {recipe: orbit_joint, set: *all}
