# Scores reported in papers, as fractions. None was measured by this project. A row lists only the metrics that its
# source gives, and `comparability` says which measured rows it can be compared with.
- citation: >-
    Li, Zhang and Chen, A Two-Stage Multi-Round Question-Answering Framework for Fine-Grained Chinese
    Hate Speech Recognition, Table 3
  comparability: comparable with refit runs, though the paper defines its soft match as the ccl protocol does
  task: state_toxicn
  split: test
  systems:
    SRAG-MAV, Qwen2.5-7B: {score: 0.3885, quad_hard_f1: 0.2700, quad_soft_f1: 0.5069}
    Wang et al.: {score: 0.3751, quad_hard_f1: 0.2666, quad_soft_f1: 0.4835}
    Qwen2.5-7B, fine-tuned: {score: 0.3537, quad_hard_f1: 0.2370, quad_soft_f1: 0.4703}
    SRAG, DeepSeek-v3.1 API: {score: 0.3500, quad_hard_f1: 0.2376, quad_soft_f1: 0.4624}
- citation: &ccl_report Ruan et al., System Report for CCL25-Eval Task 10, Tables 2 and 3
  comparability: &ccl_comparability scored on the official labels, so only roughly comparable with the estimates here
  task: ccl25
  split: test1
  systems:
    1st team: {score: 0.3913}  # Nova-Z
    2nd team, DCA-SFT+RL, Qwen2.5-7B: {score: 0.3864, quad_hard_f1: 0.2675, quad_soft_f1: 0.5053}  # 星辰之力
    3rd team: {score: 0.3735}  # xaxaxa
    4th team: {score: 0.3708}  # 珠科智能2班
    5th team: {score: 0.3693}  # 我是最棒的
    6th team: {score: 0.3693}  # zutNLP
# The paper does not name the round. It is test2, because its "first place" has the score that Ruan et al. give there.
- citation: >-
    Li, Zhang and Chen, A Two-Stage Multi-Round Question-Answering Framework for Fine-Grained Chinese
    Hate Speech Recognition, Table 4
  comparability: >-
    on the official test set, so only roughly comparable with the estimates here. SRAG-MAV is not among the
    competition's top six, and the paper does not say whether it used only the competition's training posts
  task: ccl25
  split: test2
  systems:
    SRAG-MAV: {score: 0.3926, quad_hard_f1: 0.2735, quad_soft_f1: 0.5117}
    1st team: {score: 0.3641, quad_hard_f1: 0.2541, quad_soft_f1: 0.4740}  # 过来水个比赛队
- citation: *ccl_report
  comparability: *ccl_comparability
  task: ccl25
  split: test2
  systems:
    2nd team: {score: 0.3636}  # _KING_
    3rd team, DCA-SFT+RL, Qwen2.5-7B: {score: 0.3591, quad_hard_f1: 0.2468, quad_soft_f1: 0.4715}  # 星辰之力
    4th team: {score: 0.3566}  # 珠科智能2班
    5th team: {score: 0.3555}  # BMI
    6th team: {score: 0.3545}  # zutNLP
- citation: Melikhov, MSc thesis, 2026, Table 4
  comparability: on its own test set, so not comparable with any measured row
  task: ru_safety
  split: test
  systems:
    Qwen3Guard-8B, SFT on cleaned data: {safe_f1: 0.988, unsafe_f1: 0.988}
    Qwen3Guard-8B, SFT on raw data: {safe_f1: 0.943, unsafe_f1: 0.976}
    Qwen3Guard-8B, untuned: {safe_f1: 0.751, unsafe_f1: 0.876}
    Qwen3Guard-0.6B, SFT on cleaned data: {safe_f1: 0.986, unsafe_f1: 0.985}
    Qwen3Guard-0.6B, SFT on raw data: {safe_f1: 0.897, unsafe_f1: 0.910}
    Qwen3Guard-0.6B, untuned: {safe_f1: 0.643, unsafe_f1: 0.747}
