# RevNet-38 on Fashion-MNIST, for five epochs.
#   python train.py --experiment=revnet_fashion_mnist --config_file=configs/revnet_fashion_mnist.yaml
task:
  model:
    num_classes: 10
    input_size: [28, 28, 1]
    backbone:
      type: revnet
      revnet:
        model_id: 38
        layout: paper
        stem: cifar
        backprop: reverse
  losses:
    l2_weight_decay: 3.0e-4
    label_smoothing: 0.1
  train_data:
    input_path: ''  # A folder of the IDX files, or else TFDS.
    global_batch_size: 60
    aug_pad: 0
    aug_rand_hflip: true
  validation_data:
    input_path: ''  # A folder of the IDX files, or else TFDS.
    global_batch_size: 60
trainer:
  train_steps: 5000
  optimizer_config:
    learning_rate:
      type: cosine
      cosine:
        initial_learning_rate: 0.1
        decay_steps: 5000
