# The stage `search`. Each row takes at most a fifth of the operations of 100 epochs of Barlow Twins.
title: Candidates for quick_gpu.yaml
validation: 0.1
parts:
  - datasets: [cifar10]
    epochs: [200]  # 20 at the gpu scale
    rows:
      Two views:
        recipe: benchmarks/gpu/candidate.yaml
        set: [augmentations=two_views, optimizer.batch_size=512]
        rate: 3.0e-3
      Four views:
        recipe: benchmarks/gpu/candidate.yaml
        set: [augmentations=four_views, max_epochs=10]
      Two views at half the rate:  # Ten times as many steps as in narrowing.yaml may want less.
        recipe: benchmarks/gpu/candidate.yaml
        set: [augmentations=two_views, optimizer.batch_size=512]
        rate: 1.5e-3
      Two views of 24 px:  # Fewer pixels buy more epochs, as in Koçyiğit and others (2023).
        recipe: benchmarks/gpu/candidate.yaml
        set: [augmentations=two_views, optimizer.batch_size=512, max_epochs=35]
        views: [crop_size=24]
        rate: 3.0e-3
      Eight small views:  # After EMP-SSL (Tong and others, 2023), which takes twenty.
        recipe: benchmarks/gpu/candidate.yaml
        set: [augmentations=four_views, optimizer.batch_size=128, max_epochs=5]
        views: [num_crops=8, rrc.crop_min_scale=0.08]
        rate: 3.0e-3
      Two views without the decoder:  # A longer run may learn unaided what the sketch teaches.
        recipe: benchmarks/gpu/candidate.yaml
        method: barlow_twins_tuned
        set: [augmentations=two_views, optimizer.batch_size=512]
        rate: 3.0e-3
      Two small views in mild colours:
        recipe: benchmarks/gpu/candidate.yaml
        set: [optimizer.batch_size=512]
        rate: 3.0e-3
      Barlow Twins: {recipe: barlow_twins}
