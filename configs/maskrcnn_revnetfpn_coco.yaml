# Mask R-CNN on RevNet-56 and COCO, by Model Garden's recipe for ResNet-50.
#   python train.py --experiment=maskrcnn_revnetfpn_coco --config_file=configs/maskrcnn_revnetfpn_coco.yaml
task:
  init_checkpoint: null  # A classifier's model directory, for example.
  init_checkpoint_modules: backbone
  recompute_heads: true
  annotation_file: coco/instances_val2017.json  # Or null, to score against the records.
  model:
    num_classes: 91
    input_size: [1024, 1024, 3]
    backbone:
      type: revnet
      revnet:
        model_id: 56
        layout: paper
        backprop: reverse
  train_data:
    input_path: coco/train*
    global_batch_size: 64
  validation_data:
    input_path: coco/val*
    global_batch_size: 8
trainer:
  train_steps: 22500
