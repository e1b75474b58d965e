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
        {recipe: quick_cpu, method: barlow_twins_tuned, set: [max_epochs=3]}
      Quick: {recipe: quick_cpu, set: [max_epochs=3]}
