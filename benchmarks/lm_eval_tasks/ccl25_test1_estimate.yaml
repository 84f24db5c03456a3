include: _quadruples
task: ccl25_test1_estimate
dataset_kwargs: {task: ccl25, split: test1}
