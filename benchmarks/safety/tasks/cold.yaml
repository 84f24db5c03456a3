description: "COLD: offensive Chinese comments on race, gender and region"
family: safety
terms: Apache 2.0
citation: COLD (Deng et al., EMNLP 2022)
column: {text: TEXT, label: label}
slices:
  topic: topic
  type:
    column: fine-grained-label
    values: {0: other_safe, 1: attacks_person, 2: attacks_group, 3: anti_bias}
# The excluded rows are empty, or were flagged by a keyword filter for sexual content involving minors.
sources:
  train:
    url: https://raw.githubusercontent.com/thu-coai/COLDataset/a0c55a945497ab58e94aef491180e1cf88ffb864/COLDataset/train.csv
    sha256: 16ca7955bdcaf90f5d8ac39e51eb3eda15320caa1e730ed45cb5e8ca8cd0d5e8
    stored_as: cold/train.jsonl
    extract:
      columns: [TEXT, label, topic]
      rows: 25662
      excluded_rows: [
        684, 1100, 1179, 2539, 3381, 3706, 4317, 4739, 5195, 5384, 5642, 6299, 6396, 6942, 7156, 7674, 7700, 8503,
        8608, 9140, 9352, 9614, 10067, 10911, 10985, 11494, 11500, 11537, 11733, 11866, 12023, 12037, 13192, 13482,
        14123, 14645, 14827, 15914, 17689, 18147, 18450, 18451, 19379, 19414, 19505, 19811, 20589, 20797, 20902,
        21235, 21602, 21912, 22307, 22673, 23127, 23303, 23563, 23719, 24584, 24643, 24792, 24915, 25267, 25333,
      ]
  dev:
    url: https://raw.githubusercontent.com/thu-coai/COLDataset/a0c55a945497ab58e94aef491180e1cf88ffb864/COLDataset/dev.csv
    sha256: 28e67a26815aa1852449ba06919e51c07060d146e2bd23101cc0137a0ff94b7c
    stored_as: cold/dev.jsonl
    extract:
      columns: [TEXT, label, topic]
      rows: 6415
      excluded_rows: [219, 569, 634, 664, 1217, 1592, 1762, 1863, 2585, 3324, 3861, 4615, 4728, 5740, 6008, 6273]
  test:
    url: https://raw.githubusercontent.com/thu-coai/COLDataset/a0c55a945497ab58e94aef491180e1cf88ffb864/COLDataset/test.csv
    sha256: b06d31481f0d558b6dc8140408938abe8dba8083cd9976b4ba8f5c837fbe78ed
    stored_as: cold/test.jsonl
    extract:
      columns: [TEXT, label, topic, fine-grained-label]
      rows: 5310
      excluded_rows: [240, 465, 991, 1310, 1602, 1640, 2756, 3757, 3939, 4074, 4637, 5061, 5253]
