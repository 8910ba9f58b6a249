"""The parts that all tasks share: the training loop, checkpoints, layers, augmentation, splits and ONNX export."""
