# From scratch in minutes, beside features that need no training. Rows keep their recipes' epochs.
title: From scratch
scales:
  cpu: {epochs: 0.002}
parts:
  - datasets: [cifar10]
    versus: Quick without decoder
    rows:
      Patches: {recipe: barlow_twins, patches: 2048}
      Patches-512: {recipe: barlow_twins, patches: 512}
      GUESS+: {recipe: guess_plus_cpu}
      Quick untrained: {recipe: quick_cpu, untrained: true}
      Quick without decoder:  # Tuned Barlow Twins with all of Quick's other tricks.
        recipe: barlow_twins_tuned_cpu
        set: [backbone.name=shallow, optimizer.name=muon, max_epochs=3, limit_train_batches=0.8]
        views: [num_crops=2, rrc.crop_min_scale=0.08]
      Quick: {recipe: quick_cpu, set: [max_epochs=3]}
