include: _safety
task: ru_safety_dev
dataset_kwargs: {task: ru_safety, split: dev}
