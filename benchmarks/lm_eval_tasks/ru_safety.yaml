include: _safety
task: ru_safety
dataset_kwargs: {task: ru_safety, split: test}
