include: _quadruples
task: ccl25_test2_estimate
dataset_kwargs: {task: ccl25, split: test2}
