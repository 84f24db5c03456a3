include: _safety
task: ru_sensitive_dev
dataset_kwargs: {task: ru_sensitive, split: dev}
