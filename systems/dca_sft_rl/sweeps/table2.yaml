description: Table 2 of the paper, on the teacher's reasoning and on RL. Its last row is the system basic_sft.
# teacher.attempts has its default value. Setting it makes a recipe without a teacher fail validation, where it would
# otherwise repeat the rows without CoT.
variants:
  SFT without CoT: {teacher: null, rl: null}
  DCA-RL without CoT: {teacher: null}
  SFT with CoT: {teacher.attempts: 3, rl: null}
  DCA-RL with CoT: {teacher.attempts: 3}
