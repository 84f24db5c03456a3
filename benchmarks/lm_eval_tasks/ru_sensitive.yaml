include: _safety
task: ru_sensitive
dataset_kwargs: {task: ru_sensitive, split: test}
