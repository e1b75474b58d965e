# Crops down to a twelfth of the image, in nearly their own colours.
- crop_size: 32
  num_crops: 2
  rrc: {enabled: true, crop_min_scale: 0.08, crop_max_scale: 1.0}
  horizontal_flip: {prob: null}  # 0.5 on the known data sets, and none on your own images
  color_jitter: {prob: 0.8, brightness: 0.25, contrast: 0.25, saturation: 0.12, hue: 0.03}
  grayscale: {prob: 0.0}
  gaussian_blur: {prob: 0.0}
  solarization: {prob: 0.0}
  equalization: {prob: 0.0}
