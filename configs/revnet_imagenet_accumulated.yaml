# Model Garden's ImageNet recipe, with its batch of 4096, on one GPU. It has not been trained.
#   python train.py --experiment=revnet_imagenet --config_file=configs/revnet_imagenet_accumulated.yaml
runtime:
  distribution_strategy: one_device
  mixed_precision_dtype: float16
task:
  train_data:
    input_path: imagenet-2012-tfrecord/train*
    dtype: float16
  validation_data:
    input_path: imagenet-2012-tfrecord/valid*
    global_batch_size: 128
    dtype: float16
trainer:
  accumulation_steps: 32  # Slices of 128 images.
