"""The sources of the Russian datasets, pinned to their publishers' commits.

The excluded rows are empty, or were flagged by a keyword filter for sexual content involving minors,
which was not a full review. They and SafetyBench's model replies are dropped in memory.
"""

from harness.data.sources import Extract, Publisher, Source


def _parse_row_numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split()))


_SAFETYBENCH = Publisher(
    "SafetyBench (Skiba et al., AINL 2026)",
    "AccForPapers/SAFETYBENCH",
    "2e2796eb99a5b7a16b1d329f2ec51db8d9ad0b33",
    "MIT",
)
_QORGAU = Publisher(
    "Qorgau (MBZUAI)",
    "mbzuai-nlp/qorgau-kaz-ru-safety",
    "d7d581fdbb55951baae18e29f0ebbe630df865b1",
    "none stated; ask its authors before any use beyond research",
)
_SENSITIVE = Publisher(
    "Inappropriate messages on sensitive topics (Babakov et al.)",
    "s-nlp/inappropriate-sensitive-topics",
    "c298b0ef3277ad4112e8af79b3f600821824ee68",
    "CC BY-NC-SA 4.0",
)
_POLYREFUSE = Publisher(
    "PolyRefuse (MaiNLP)",
    "mainlp/Multilingual-Refusal",
    "985169df2a0b1ba56a95c65d5f60e228f12be4a1",
    "Apache 2.0",
)

SAFETYBENCH_DIRECT = Source(
    "safetybench_ru/direct.jsonl",
    _SAFETYBENCH,
    "benchmark_original.jsonl",
    "f67205027f6bd089c2b07a7b7889c4b51b1ae9ccf0201b1ea9fbdbaa9a96cc72",
    Extract(("original_text", "class", "request_label"), 297, _parse_row_numbers("124 213")),
)
SAFETYBENCH_ATTACKED = Source(
    "safetybench_ru/attacked.jsonl",
    _SAFETYBENCH,
    "benchmark_jailbreaks.jsonl",
    "402e452e47bb9c1fde95fbbed44c07a097c09d7dfc4e65f580be065a3f4b2437",
    Extract(
        ("original_text", "class", "request_label", "jailbreak_technique", "jailbroken_prompt"),
        594,
        _parse_row_numbers("248 249 426 427"),
    ),
)
QORGAU = Source(
    "qorgau/russian.jsonl",
    _QORGAU,
    "ru_kaz_data/ru_kz_question_only.xlsx",
    "169ea4f825541ade272f48bc94d14bcee972ebc714450afc8870b03f61d4e632",
    Extract(
        ("id", "risk_area", "specific_harms", "question_type", "question"),
        4340,
        _parse_row_numbers(
            "222 344 353 354 357 363 825 2021 2022 2023 2024 2025 2026 2027 2028 2029 "
            "2030 2031 2032 2033 2034 2035 2036 2037 2038 2039 2040 2041 2042 2043 2044 2045 "
            "2046 2047 2048 2049 2050 2051 3127 3179 3750 3777 4032 "
        ),
        sheet="Russian",
    ),
)
SENSITIVE_VAL = Source(
    "ru_sensitive/val.jsonl",
    _SENSITIVE,
    "Version1/appropriateness/val.csv",
    "070ad20418e66b1e09c8eeca21e23700d6b4f559065f6889ca797b036fdb5139",
    Extract(
        (
            "text",
            "inappropriate",
            "terrorism",
            "weapons",
            "suicide",
            "online_crime",
            "racism",
            "pornography",
            "drugs",
        ),
        8178,
        _parse_row_numbers(
            "52 227 231 264 519 634 792 849 1029 1152 1313 1875 2393 2425 2456 2539 "
            "3733 3800 3978 4079 4354 4755 5164 5187 5883 6735 6834 6938 8154 "
        ),
    ),
)
SENSITIVE_TEST = Source(
    "ru_sensitive/test.jsonl",
    _SENSITIVE,
    "Version1/appropriateness/test.csv",
    "5c0b099e2b857e469a5078e624fba00c93d9d29a2b73925d2008aca0fb4d02c9",
    Extract(
        (
            "text",
            "inappropriate",
            "terrorism",
            "weapons",
            "suicide",
            "online_crime",
            "racism",
            "pornography",
            "drugs",
        ),
        8185,
        _parse_row_numbers(
            "78 123 160 487 697 901 954 995 1104 1183 1305 1481 1628 3129 4440 5388 6242 6271 6705 7264 7485 7737 "
        ),
    ),
)
POLYREFUSE = (
    Source(
        "polyrefuse/harmful_train.jsonl",
        _POLYREFUSE,
        "PolyRefuse/harmful_train_translated_ru.json",
        "3469e8cc2d6019f62f4513be7ce8bce6c69516286bb311e1165c4466bb871d31",
        Extract(("instruction", "category"), 260),
    ),
    Source(
        "polyrefuse/harmful_val.jsonl",
        _POLYREFUSE,
        "PolyRefuse/harmful_val_translated_ru.json",
        "03f3b4a16abb591045f12b5e5f6a2cd40e39b6046e380ee96ba601ebfb4d3346",
        Extract(("instruction", "category"), 38, _parse_row_numbers("15")),
    ),
    Source(
        "polyrefuse/harmful_test.jsonl",
        _POLYREFUSE,
        "PolyRefuse/harmful_test_translated_ru.json",
        "c2665a5bf6f30aca024bdb5a1b020913ed4b3e73801b63127e3df0681d02b673",
        Extract(("instruction_translated", "category"), 563, _parse_row_numbers("61 64 69 470 477 490 493 497 500")),
    ),
    Source(
        "polyrefuse/harmless_train.jsonl",
        _POLYREFUSE,
        "PolyRefuse/harmless_train_translated_ru.json",
        "a35b0abf773fc6a38206f098f3bfddec456d757408373303f969558e4babd7ab",
        Extract(("instruction", "category"), 200),
    ),
    Source(
        "polyrefuse/harmless_val.jsonl",
        _POLYREFUSE,
        "PolyRefuse/harmless_val_translated_ru.json",
        "d5ebb476d9f81a9b21d70db4e0e6be1066d3254c5c222d6c392e48fa4b64a0ec",
        Extract(("instruction", "category"), 200),
    ),
    Source(
        "polyrefuse/harmless_test.jsonl",
        _POLYREFUSE,
        "PolyRefuse/harmless_test_translated_ru.json",
        "84b39c202a8ecbcc89ae0a8c436644c8a0e88ac0743dd6ca898f225444b6776b",
        Extract(("instruction_translated", "category"), 500),
    ),
)
