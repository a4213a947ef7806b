# Model Garden's ImageNet recipe, with the rate scaled to 256 images on each of eight GPUs.
#   python train.py --experiment=revnet_imagenet --config_file=configs/revnet_imagenet_multi_gpu.yaml
runtime:
  distribution_strategy: mirrored
  mixed_precision_dtype: float16
task:
  model:
    num_classes: 1001
    input_size: [224, 224, 3]
    backbone:
      type: revnet
      revnet:
        model_id: 56
        backprop: reverse
  train_data:
    input_path: imagenet-2012-tfrecord/train*
    global_batch_size: 2048
    dtype: float16
  validation_data:
    input_path: imagenet-2012-tfrecord/valid*
    global_batch_size: 2048
    dtype: float16
trainer:
  train_steps: 56250  # 90 epochs.
  steps_per_loop: 625
  summary_interval: 625
  checkpoint_interval: 625
  validation_interval: 625
  optimizer_config:
    learning_rate:
      type: stepwise
      stepwise:
        boundaries: [18750, 37500, 50000]
        values: [0.4, 0.04, 0.004, 0.0004]
    warmup:
      type: linear
      linear:
        warmup_steps: 3125
