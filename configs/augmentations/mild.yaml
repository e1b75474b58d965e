# One view that still shows most of the image, in its own colours.
- crop_size: 32
  num_crops: 1
  rrc: {enabled: true, crop_min_scale: 0.5, crop_max_scale: 1.0}
  horizontal_flip: {prob: null}  # 0.5 on the known data sets, and none on your own images
  color_jitter: {prob: 0.0}
  grayscale: {prob: 0.0}
  gaussian_blur: {prob: 0.0}
  solarization: {prob: 0.0}
  equalization: {prob: 0.0}
