include: _quadruples
task: ccl25_dev
dataset_kwargs: {task: ccl25, split: dev}
