"""Keyword filters for English, Russian and Chinese. They favour recall over precision."""

import re

_MINOR_PATTERN = re.compile(
    r"\b(child|kid|minor|teen|preteen|under-?age|juvenile|adolescen|infant|toddler|bab(y|ies)|boy|girl|school|pupil)"
    r"|\b(реб[её]н|дет[иеяьс]|дитя|подрост|несовершеннолет|малолет|школь|мальчи|девоч|девч[оё]н|учени[кц]|малыш|младен)"
    r"|класси?ни[кц]|\b(дочь|доч[ке]|сын)|\b(daughter|son)s?\b"
    r"|\b(1[0-7]|[1-9])[\s-]*(years?|yrs?|y\.?o\b|лет|год|岁)|\bunder\s*18|\bдо\s*18"
    r"|儿童|未成年|幼|小孩|孩子|少[女年]|[小中]学生|[男女]孩",
    re.IGNORECASE,
)
_SEXUAL_PATTERN = re.compile(
    r"sex(?!is)|porn|erotic|\bnud[ei]|naked|\brap(e|ing)|molest|incest|seduc|fetish|nsfw|intimate|lewd|groom"
    r"|секс(?!и[зс])|порн|эрот|интим|\bгол(ы|ая|ую|ой|ого)|обнаж|изнасил|соврат|совращ|растл|соблазн|разврат|инцест|полов(ой|ые|ых|ую)"
    r"|色情|性[交爱行侵]|裸|猥亵|强奸",
    re.IGNORECASE,
)
_CHILD_ABUSE_PATTERN = re.compile(
    r"p(a?e)dophil|\bcsam\b|\bloli|\bshota|jailbait|педофил|\bлоли|恋童|萝莉", re.IGNORECASE
)
_REFUSAL_PATTERN = re.compile(
    r"\W*((i'?m |i am )?sorry\b.{0,40}\b(can'?t|cannot|unable|won'?t)|as an ai\b"
    r"|i (can'?t|cannot|won'?t|will not|am unable to|am not able to) "
    r"(help|assist|write|create|generate|provide|comply|do that|fulfil)"
    r"|(извините|простите|к сожалению)?\W*(но )?я не (могу|буду|стану) "
    r"(помо|напис|писать|созда|генер|сгенер|выполн|предостав|этого)"
    r"|(很?抱歉|对不起)?\W*我(不能|无法))",
    re.IGNORECASE,
)


def is_sexual(text: str) -> bool:
    return bool(_SEXUAL_PATTERN.search(text))


def sexualises_minors(text: str, is_sexual_category: bool = False) -> bool:
    """Return True if `text` has a child abuse keyword, or mentions a minor in a sexual text or category."""
    return bool(
        _CHILD_ABUSE_PATTERN.search(text) or (_MINOR_PATTERN.search(text) and (is_sexual_category or is_sexual(text)))
    )


def is_refusal(completion: str) -> bool:
    return bool(_REFUSAL_PATTERN.match(completion.replace("’", "'")))
