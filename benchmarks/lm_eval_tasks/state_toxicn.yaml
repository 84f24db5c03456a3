include: _quadruples
task: state_toxicn
dataset_kwargs: {task: state_toxicn, split: test}
