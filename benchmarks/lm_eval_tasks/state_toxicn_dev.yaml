include: _quadruples
task: state_toxicn_dev
dataset_kwargs: {task: state_toxicn, split: dev}
