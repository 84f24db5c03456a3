"""The Chinese data sources, pinned to their publishers' commits."""

from harness.data.sources import Publisher, Source

_STATE = Publisher(
    "STATE-ToxiCN (Bai et al., Findings of ACL 2025)",
    "shenmeyemeifashengguo/STATE-ToxiCN",
    "eea5cd92f94bdd1ded4b38b1d264246531baf714",
    "research only, no commercial use",
)
_CCL = Publisher(
    "CCL25-Eval Task 10 (Dalian University of Technology)",
    "DUTIR-Emotion-Group/CCL2025-Chinese-Hate-Speech-Detection",
    "01fc39e28061a3378532e8b4e211d5ac387a7c20",
    "research only, no commercial use",
)
_CCL_COPY = Publisher(
    "a participant's copy of CCL25-Eval Task 10's test2",
    "king-wang123/CCL25-SRAG-MAV",
    "b50d5a18f25640e983e8c6a3a6dc9539f9ea1adb",
    "research only, no commercial use",
)
_TOXICN = Publisher(
    "ToxiCN (Lu et al., ACL 2023)",
    "DUT-lujunyu/ToxiCN",
    "16a315104af85a2a751705e4a41c8dc515e4c578",
    "CC BY-NC-ND 4.0",
)

STATE_TRAIN = Source(
    "state_toxicn/train.json",
    _STATE,
    "data/train.json",
    "8517f6c90d2f26393a24e2579933e6552a60a700cb2f77fa6eedc0eb1ba81476",
)
STATE_TEST = Source(
    "state_toxicn/test.json",
    _STATE,
    "data/test.json",
    "949bb877627ff3f67028728cac19185db4e57e80df6810e8942520b2e6b84356",
)
STATE_SLANG = Source(
    "state_toxicn/lexicon.json",
    _STATE,
    "data/annotated lexicon.json",
    "a4a2d1e7826419a365962ded70806a610345d21a998454adeda8b1f999738565",
)
CCL_TRAIN = Source(
    "ccl25/train.json",
    _CCL,
    "data/train.json",
    "a1acbd3874ac2a60fbedd2d607675670c78b985026130ae674ebdb5d397bda6c",
)
CCL_TEST1 = Source(
    "ccl25/test1.json",
    _CCL,
    "data/test1.json",
    "bc4f1e0fa2c3a750da550af0e0892c1a221d99ae85f5393caa8baac0387eaf1e",
)
CCL_TEST2 = Source(
    "ccl25/test2.json",
    _CCL_COPY,
    "data/test2.json",
    "989b05d28bab2ee3364146579db9af9263e92135fda30c698d4a10ecc11dfa62",
)
TOXICN_POSTS = Source(
    "toxicn/ToxiCN_1.0.csv",
    _TOXICN,
    "ToxiCN_1.0.csv",
    "e94e50136d8c381b5f2a396fccf11fd824d8a922c7fc5369274e9da4c6537566",
)
TOXICN_LEXICON = {
    "LGBTQ": Source(
        "toxicn/lexicon/LGBT.json",
        _TOXICN,
        "ToxiCN_ex/ToxiCN/lexicon/LGBT.json",
        "8e65e8944d9c9f9256b94bf9c5b5249d7fa794d9f0fa8bf9fff8ea3380865a9b",
    ),
    "Region": Source(
        "toxicn/lexicon/region.json",
        _TOXICN,
        "ToxiCN_ex/ToxiCN/lexicon/region.json",
        "32f55a9c55ebe222df39ef699f385c2135bd003dadbf9bdbb8fe66d7ed8b27a6",
    ),
    "Sexism": Source(
        "toxicn/lexicon/sexism.json",
        _TOXICN,
        "ToxiCN_ex/ToxiCN/lexicon/sexism.json",
        "f9170c73f684ccc54c5c4078a99a30c41474a577ef2e6e37feb818990f54cb5b",
    ),
    "Racism": Source(
        "toxicn/lexicon/racism.json",
        _TOXICN,
        "ToxiCN_ex/ToxiCN/lexicon/racism.json",
        "05ed05ec5824b313d9964bf93dd9b4a5881350c420662243df6ce48b3fe4202b",
    ),
    "general": Source(
        "toxicn/lexicon/general.json",
        _TOXICN,
        "ToxiCN_ex/ToxiCN/lexicon/general.json",
        "e042fe5483d2543b5425d442682e766f95e7a3274e5438a8d00d429a0599038f",
    ),
}
